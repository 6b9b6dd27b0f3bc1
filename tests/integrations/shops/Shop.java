import com.fasterxml.jackson.annotation.JsonIgnore;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.ser.std.ToStringSerializer;
import idemtoken.Idemtoken;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;

record Cart(String user, String id, Instant createdAt) {}

record Orders(Path table, String scene) {
    Long place(Cart cart) {
        try {
            Thread.sleep(300);
            if (scene.equals("rolls back")) throw new Idemtoken.NoEffect("rolled back");
            if (!scene.equals("dies before")) Files.writeString(table, "order\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        } catch (IOException | InterruptedException error) {
            throw new AssertionError(error);
        }
        if (scene.startsWith("dies")) Runtime.getRuntime().halt(9);
        return 1001L;
    }

    Long idOf(Cart cart) {
        if (scene.equals("find fails")) throw new IllegalStateException();
        return Files.exists(table) ? 1001L : null;
    }
}

/** As shop.py. */
public class Shop {
    record WriteOnly(int cents, @JsonProperty(access = JsonProperty.Access.WRITE_ONLY) String card) {}

    static class NoGetter {
        public int cents = 5;
        private final String card;

        NoGetter(String card) { this.card = card; }
    }

    static class IgnoredGetter {
        public int cents = 5;
        private String card;

        IgnoredGetter(String card) { this.card = card; }

        @JsonIgnore public String getCard() { return card; }

        @JsonProperty public void setCard(String card) { this.card = card; }
    }

    /** For each kind of request: the first card, the same again, and another. */
    static String payWithTwoCards(Idemtoken plain, String key) {
        var idem = plain.withMapper(new ObjectMapper().registerModule(new SimpleModule().addSerializer(LocalDate.class, ToStringSerializer.instance)));
        List<Function<String, Object>> kinds = List.of(
                card -> new WriteOnly(5, card), NoGetter::new, IgnoredGetter::new, card -> LocalDate.ofYearDay(2027, Integer.parseInt(card)));
        var seen = new StringBuilder();
        for (var kind : kinds) {
            for (String card : List.of("1", "1", "2")) {
                var operation = Idemtoken.Operation.key("pay", "42", key + kinds.indexOf(kind)).fingerprint(kind.apply(card));
                try {
                    seen.append(idem.once(operation, Long.class, grant -> 1L).replayed() ? "replayed " : "ran ");
                } catch (Idemtoken.Refused refused) {
                    seen.append(refused.code + " ");
                }
            }
        }
        return seen.toString();
    }

    static Object play(Idemtoken idem, Cart cart, Orders orders) {
        var key = Idemtoken.Operation.key("pay", "42", cart.id()).firstSentAt(cart.createdAt());
        String[] words = orders.scene().split(" ");
        switch (words[0]) {
            case "status": return idem.status(key).state();
            case "cancel": idem.cancel(key); return "cancelled";
            case "issue": return idem.issue("pay", "42", 7200, 1);
            case "hurried": return idem.withDeadline(Duration.ofSeconds(1)).status(key);
            case "cards": return payWithTwoCards(idem, cart.id());
            case "flush":
                idem.once(key, Long.class, grant -> orders.place(cart));
                idem.flush();
                Runtime.getRuntime().halt(0);
                return null;
            case "bare":
                var operation = words.length > 1 ? Idemtoken.Operation.token("pay", "42", words[1]) : key;
                var outcome = idem.once(operation, Long.class, grant -> orders.place(cart), () -> orders.idOf(cart));
                return (outcome.replayed() ? "replayed " : "ran ") + outcome.result();
            default: return Objects.toString(Checkout.checkout(idem, cart, orders), "again");
        }
    }

    public static void main(String[] args) {
        Path table = Path.of(args[1]);
        Cart cart = new Cart("42", table.getFileName().toString(), OffsetDateTime.parse(args[2]).toInstant());
        try {
            System.out.println(play(new Idemtoken(args[0], null), cart, new Orders(table, args[3])));
        } catch (Idemtoken.Refused refused) {
            System.out.println(refused.code + " " + Objects.toString(refused.reason, ""));
        } catch (Idemtoken.NoEffect | Idemtoken.Unavailable | IllegalStateException failure) {
            System.out.println("again");
        }
    }
}
