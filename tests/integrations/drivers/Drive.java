import com.fasterxml.jackson.annotation.JsonIgnore;
import com.fasterxml.jackson.core.type.TypeReference;
import idemtoken.Idemtoken;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Instant;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;

public class Drive {
    public record Line(int order, BigDecimal price, Object note) {
        public BigDecimal getTotal() { return price.multiply(BigDecimal.TEN); }
    }

    public record Payment(String currency, @JsonIgnore int cents) {}

    static final Map<String, Object> FOUND = Map.of("false", false, "empty", List.of(), "zero", 0, "blank", "", "order", 1001);
    static final Map<String, String> JOB = new HashMap<>();
    static final BigDecimal PRICE = new BigDecimal("19.90");
    static final List<Line> RICH = List.of(new Line(0, PRICE, Map.of("tax", PRICE, "rate", 0.1, "name", "\u00e9\0")));

    static int number(String name) { return Integer.parseInt(JOB.get(name)); }

    static Object fingerprint() {
        int quantity = number("quantity");
        return switch (JOB.get("fingerprint")) {
            case "plain" -> List.of("mug", quantity);
            case "rich1" -> new UUID(0, quantity);
            case "rich2" -> new Line(quantity, PRICE, null);
            case "rich3" -> new BigDecimal("1".repeat(40) + "." + quantity);
            case "rich4" -> Map.of("id", BigInteger.TWO.pow(70).add(BigInteger.valueOf(quantity)));
            case "hidden" -> new Payment("EUR", quantity);
            case "set" -> new LinkedHashSet<>(List.of(quantity, 10 - quantity));
            default -> new Object();
        };
    }

    static List<Line> work(Idemtoken.Grant grant) {
        if (JOB.get("work").equals("fail")) throw new Idemtoken.NoEffect("no effect");
        System.out.println("worked");
        Object note = null;
        switch (JOB.get("work")) {
            case "crash" -> throw new ArithmeticException("crashed");
            case "wait" -> {
                System.out.println(grant.handle() == null ? "" : grant.handle());
                new Scanner(System.in).nextLine();
            }
            case "interrupted" -> Thread.currentThread().interrupt();
            case "unserialisable" -> note = new Object();
            case "lossy" -> note = Set.of(new Line(1, PRICE, null));
            case "large" -> note = "x".repeat(1_100_000);
            case "huge" -> note = "x".repeat(20_000_000);
            case "rich" -> { return RICH; }
            default -> { }
        }
        return List.of(new Line(note == null ? 1001 : 0, PRICE, note));
    }

    static Object workOfAnyType(Idemtoken.Grant grant) {
        int order = work(grant).get(0).order();
        return switch (JOB.get("work")) {
            case "nothing" -> null;
            case "error" -> new Exception();
            case "response" -> HttpClient.newHttpClient()
                    .sendAsync(HttpRequest.newBuilder(URI.create(JOB.get("url"))).build(), HttpResponse.BodyHandlers.ofString()).join();
            default -> order;
        };
    }

    static String drive() {
        var idem = new Idemtoken(JOB.get("url"), JOB.get("api_key"));
        if (JOB.get("work").equals("show")) return idem.toString();
        if (JOB.get("work").equals("issue")) {
            return Stream.generate(() -> idem.issue("pay", "42")).limit(number("quantity")).collect(Collectors.joining("\n"));
        }
        var operation = JOB.get("kind").equals("key")
                ? Idemtoken.Operation.key("pay", "42", JOB.get("name"))
                : Idemtoken.Operation.token("pay", "42", JOB.get("name"));
        operation = operation.fingerprint(fingerprint()).waitMs(50).leaseSeconds(number("lease")).renew(JOB.get("renew").equals("yes"));
        if (JOB.get("transaction").equals("yes")) operation = operation.completesInTransaction();
        if (JOB.containsKey("first_sent_at")) operation = operation.firstSentAt(Instant.parse(JOB.get("first_sent_at")));
        if (JOB.get("work").equals("deferred")) {
            idem.once(operation, CompletableFuture.class, grant -> new CompletableFuture<Line>());
            return "ran nothing";
        }

        Idemtoken.Outcome<?> outcome = JOB.containsKey("type")
                ? idem.once(operation, Object.class, Drive::workOfAnyType, JOB.containsKey("find") ? () -> FOUND.get(JOB.get("find")) : null)
                : idem.once(operation, new TypeReference<List<Line>>() {}, Drive::work);
        return (outcome.replayed() ? "replayed " : "ran ") + describe(outcome.result())
                + (outcome.recorded() ? "" : " unrecorded") + (outcome.resultKept() ? "" : " unkept");
    }

    static String describe(Object result) {
        if (!(result instanceof List<?> lines)) return result == null ? "nothing" : result.toString();
        if (lines.equals(RICH)) return "exactly";
        return lines.get(0) instanceof Line line && line.order() != 0 ? "" + line.order() : "other";
    }

    public static void main(String[] words) {
        for (String word : words) JOB.put(word.split("=", 2)[0], word.split("=", 2)[1]);
        try {
            System.out.println(drive());
        } catch (Idemtoken.Refused refused) {
            System.out.println("refused " + refused.code + (refused.grantedAt == null ? "" : " with its time"));
        } catch (Idemtoken.ResultNotKept notKept) {
            System.out.println("result not kept");
        } catch (Idemtoken.Unavailable unavailable) {
            System.out.println("unavailable");
        } catch (Idemtoken.GrantLost lost) {
            System.out.println("lost " + describe(lost.result));
        } catch (Idemtoken.NoEffect | ArithmeticException failure) {
            System.out.println(failure.getMessage());
        } catch (IllegalArgumentException | IllegalStateException rejection) {
            System.out.println("rejected");
            rejection.printStackTrace();
        }
    }
}
