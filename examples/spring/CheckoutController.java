package shop;

import idemtoken.Idemtoken;
import java.net.URI;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.security.Principal;
import org.springframework.http.CacheControl;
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
 * The form recipe of docs/recipes.md, with a lease. It needs one bean: {@code new Idemtoken("http://idemtoken:8080", apiKey)}.
 * It names nothing from javax or jakarta, so it needs no change between Spring's versions.
 */
@RestController
public class CheckoutController {
    private final Idemtoken idem;
    private final Orders orders;

    public CheckoutController(Idemtoken idem, Orders orders) {
        this.idem = idem;
        this.orders = orders;
    }

    /** The form's first token is its reference. It stays in the address, and the order is stored under it. */
    @GetMapping("/checkout")
    public ResponseEntity<String> checkout(Principal user) {
        return redirect("/checkout/" + idem.issue("checkout", user.getName()));
    }

    @GetMapping("/checkout/{reference}")
    public ResponseEntity<String> show(Principal user, @PathVariable("reference") String reference,
            @RequestParam(name = "changedTo", required = false) String sku) {
        Orders.Order order = orders.find(reference);
        if (order == null) {
            String notice = sku == null ? "" : "That form had become an order, so your changes were not ordered. Send this for a new order.";
            return form(HttpStatus.OK, notice, reference, sku);
        }
        String text = order.customer().equals(user.getName())
                ? "Thank you. Order %d is for a %s.".formatted(order.id(), order.sku())
                : "This form was already sent in another session. If that was you, please do not order again.";
        return page(HttpStatus.OK, "<p>%s</p> <a href='/checkout'>Start a new order</a>".formatted(HtmlUtils.htmlEscape(text)));
    }

    @PostMapping("/checkout/{reference}")
    public ResponseEntity<String> submit(Principal principal, @PathVariable("reference") String reference,
            @RequestParam("token") String token, @RequestParam("sku") String sku) {
        String user = principal.getName();
        String notice = "Your order is not confirmed yet. Please send this form again.";
        // The lease lets a repeat take over from a dead worker. The UNIQUE column makes that safe.
        var operation = Idemtoken.Operation.token("checkout", user, token).leaseSeconds(5).waitMs(8000);
        boolean needsNewToken = false;
        try {
            needsNewToken = idem.once(operation, Long.class, grant -> orders.place(user, reference, sku).id()).replayed();
        } catch (Idemtoken.NoEffect failure) {
            notice = failure.getMessage();
        } catch (Idemtoken.Refused | Idemtoken.GrantLost error) {
            // Any other refusal is a fault in this call, such as a wrong API key.
            if (error instanceof Idemtoken.Refused refused && refused.status != 409 && refused.status != 410) throw refused;
            needsNewToken = true;
        }

        Orders.Order order = orders.find(reference);
        if (order == null) {
            // The order is still stored under the reference, so the new token cannot make a second one.
            return form(HttpStatus.CONFLICT, notice, needsNewToken ? idem.issue("checkout", user) : token, sku);
        }
        if (order.customer().equals(user) && !order.sku().equals(sku)) {
            return redirect("/checkout/" + idem.issue("checkout", user) + "?changedTo=" + encoded(sku));
        }
        return redirect("/checkout/" + encoded(reference));
    }

    @ExceptionHandler(Idemtoken.Unavailable.class)
    public ResponseEntity<String> unavailable() {
        return ResponseEntity.status(HttpStatus.SERVICE_UNAVAILABLE).body("We cannot take orders just now. Please reload this page.");
    }

    private static ResponseEntity<String> redirect(String address) {
        return ResponseEntity.status(HttpStatus.SEE_OTHER).location(URI.create(address)).body("");
    }

    private static String encoded(String text) {
        return URLEncoder.encode(text, StandardCharsets.UTF_8);
    }

    /** A browser can keep a page in memory despite no-store. So a form that was sent loads itself again after Back. */
    private static ResponseEntity<String> form(HttpStatus status, String notice, String token, String sku) {
        return page(status, """
                <p>%s</p>
                <form method="post" onsubmit="onpageshow = () => location.replace(location.href)">
                  <input type="hidden" name="token" value="%s">
                  <select name="sku"><option>mug<option %s>teapot</select> <button>Order</button>
                </form>
                """.formatted(HtmlUtils.htmlEscape(notice), HtmlUtils.htmlEscape(token), "teapot".equals(sku) ? "selected" : ""));
    }

    /** With no-store, Back asks for the page again, so a used form shows its order. */
    private static ResponseEntity<String> page(HttpStatus status, String html) {
        return ResponseEntity.status(status).cacheControl(CacheControl.noStore()).contentType(MediaType.TEXT_HTML).body(html);
    }
}
