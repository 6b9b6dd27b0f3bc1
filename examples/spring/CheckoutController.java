package shop;

import idemtoken.Idemtoken;
import java.net.URI;
import java.security.Principal;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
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
        return formForANewOrder(HttpStatus.OK, "", user.getName());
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
            return form(HttpStatus.CONFLICT, failure.getMessage(), token, reference);
        } catch (Idemtoken.Refused | Idemtoken.GrantLost | Idemtoken.ResultNotKept doubt) {
            // Any other refusal is a fault in this call, such as a wrong API key.
            if (doubt instanceof Idemtoken.Refused refused && refused.status != 409 && refused.status != 410) throw refused;
            // An order may still be on its way. The new form keeps the reference, so it cannot make a second one.
            return form(HttpStatus.CONFLICT, "Please send this form again.", idem.issue("checkout", user), reference);
        }
        if (!order.sku().equals(sku)) {
            String notice = "That form became order " + order.id() + ", so your changes were not ordered. Send this for a new order.";
            return formForANewOrder(HttpStatus.CONFLICT, notice, user);
        }
        return ResponseEntity.status(HttpStatus.SEE_OTHER).location(URI.create("/orders/" + order.id())).body("");
    }

    @ExceptionHandler(Idemtoken.Unavailable.class)
    public ResponseEntity<String> unavailable() {
        return ResponseEntity.status(HttpStatus.SERVICE_UNAVAILABLE).body("We cannot take orders just now. Please reload this page.");
    }

    private ResponseEntity<String> formForANewOrder(HttpStatus status, String notice, String user) {
        String token = idem.issue("checkout", user);
        return form(status, notice, token, token);
    }

    /** Put your own template here, with the two hidden fields. */
    private static ResponseEntity<String> form(HttpStatus status, String notice, String token, String reference) {
        return ResponseEntity.status(status).contentType(MediaType.TEXT_HTML).body("""
                <p>%s</p>
                <form method="post" action="/orders">
                  <input type="hidden" name="token" value="%s">
                  <input type="hidden" name="reference" value="%s">
                  <select name="sku"><option>mug<option>teapot</select> <button>Order</button>
                </form>
                """.formatted(HtmlUtils.htmlEscape(notice), HtmlUtils.htmlEscape(token), HtmlUtils.htmlEscape(reference)));
    }
}
