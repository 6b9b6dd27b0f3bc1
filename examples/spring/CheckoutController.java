package shop;

import idemtoken.Idemtoken;
import java.net.URI;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.security.Principal;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.util.HtmlUtils;

/**
 * It needs one bean: {@code new Idemtoken("http://idemtoken:8080", apiKey)}. It names nothing from javax or jakarta, so it
 * needs no change between Spring's versions.
 */
@RestController
public class CheckoutController {
    private final Idemtoken idem;
    private final Orders orders;

    public CheckoutController(Idemtoken idem, Orders orders) {
        this.idem = idem;
        this.orders = orders;
    }

    @GetMapping("/checkout")
    public ResponseEntity<String> checkout(Principal user) {
        return redirect("/checkout/" + idem.issue("checkout", user.getName()));
    }

    /** Each new form has its own address, so Back finds the same token even where the browser fetches the page again. */
    @GetMapping("/checkout/{token}")
    public ResponseEntity<String> newForm(@PathVariable("token") String token,
            @RequestParam(name = "changedTo", required = false) String sku) {
        String notice = sku == null ? "" : "That form had become an order, so your changes were not ordered. Send this for a new order.";
        return form(HttpStatus.OK, notice, token, token, sku);
    }

    @PostMapping("/orders")
    public ResponseEntity<String> submit(Principal principal, @RequestParam("token") String token,
            @RequestParam("reference") String reference, @RequestParam("sku") String sku) {
        String user = principal.getName();
        // The lease lets a repeat take over from a dead worker. The UNIQUE column makes that safe.
        var operation = Idemtoken.Operation.token("checkout", user, token).leaseSeconds(5).waitMs(8000);
        Orders.Order order;
        try {
            order = idem.once(operation, Orders.Order.class, grant -> orders.place(user, reference, sku), () -> orders.find(user, reference)).result();
        } catch (Idemtoken.NoEffect failure) {
            return form(HttpStatus.CONFLICT, failure.getMessage(), token, reference, sku);
        } catch (Idemtoken.Refused | Idemtoken.GrantLost | Idemtoken.ResultNotKept doubt) {
            // Any other refusal is a fault in this call, such as a wrong API key.
            if (doubt instanceof Idemtoken.Refused refused && refused.status != 409 && refused.status != 410) throw refused;
            // An order may still be on its way. The new form keeps the reference, so it cannot make a second one.
            return form(HttpStatus.CONFLICT, "Please send this form again.", idem.issue("checkout", user), reference, sku);
        }
        if (!order.sku().equals(sku)) {
            return redirect("/checkout/" + idem.issue("checkout", user) + "?changedTo=" + URLEncoder.encode(sku, StandardCharsets.UTF_8));
        }
        return redirect("/orders/" + order.id());
    }

    @ExceptionHandler(Idemtoken.Unavailable.class)
    public ResponseEntity<String> unavailable() {
        return ResponseEntity.status(HttpStatus.SERVICE_UNAVAILABLE).body("We cannot take orders just now. Please reload this page.");
    }

    private static ResponseEntity<String> redirect(String address) {
        return ResponseEntity.status(HttpStatus.SEE_OTHER).location(URI.create(address)).body("");
    }

    /** Put your own template here, with the two hidden fields. */
    private static ResponseEntity<String> form(HttpStatus status, String notice, String token, String reference, String sku) {
        return ResponseEntity.status(status).contentType(MediaType.TEXT_HTML).body("""
                <p>%s</p>
                <form method="post" action="/orders">
                  <input type="hidden" name="token" value="%s">
                  <input type="hidden" name="reference" value="%s">
                  <select name="sku"><option>mug<option %s>teapot</select> <button>Order</button>
                </form>
                """.formatted(HtmlUtils.htmlEscape(notice), HtmlUtils.htmlEscape(token), HtmlUtils.htmlEscape(reference),
                        "teapot".equals(sku) ? "selected" : ""));
    }
}
