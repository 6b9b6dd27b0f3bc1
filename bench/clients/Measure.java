import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.OperatingSystemMXBean;
import idemtoken.Idemtoken;
import java.lang.management.ManagementFactory;
import java.math.BigDecimal;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Takes URL bare|client small|large. Prints the CPU microseconds of one first run, and of one duplicate. */
public class Measure {
    public record Line(long id, String sku, String name, int quantity, BigDecimal price) {}

    public record Order(long id, List<Line> lines) {}

    @JsonIgnoreProperties(ignoreUnknown = true)
    public record Reply(String state, String code, Order result) {}

    interface Caller {
        Order once(String key, Order order) throws Exception;
    }

    static final Map<String, Object> FINGERPRINT = Map.of("sku", "mug", "quantity", 1);

    record Bare(String url, HttpClient http, ObjectMapper json) implements Caller {
        @Override
        public Order once(String key, Order order) throws Exception {
            String attempt = UUID.randomUUID().toString();
            Reply claim = post("/keys/claim", key, attempt, "fingerprint", FINGERPRINT);
            if ("already_completed".equals(claim.code)) return claim.result;
            if (!"granted".equals(claim.state)) throw new IllegalStateException(claim.code);
            Reply completion = post("/keys/complete", key, attempt, "result", order);
            if (!"completed".equals(completion.state)) throw new IllegalStateException(completion.code);
            return order;
        }

        Reply post(String path, String key, String attempt, String name, Object value) throws Exception {
            byte[] body = json.writeValueAsBytes(Map.of("scope", "pay", "subject", "42", "key", key, "attempt", attempt, name, value));
            var request = HttpRequest.newBuilder(URI.create(url + path))
                    .header("Content-Type", "application/json")
                    .POST(HttpRequest.BodyPublishers.ofByteArray(body));
            return json.readValue(http.send(request.build(), HttpResponse.BodyHandlers.ofByteArray()).body(), Reply.class);
        }
    }

    static Caller client(String url) {
        var idem = new Idemtoken(url, null);
        return (key, order) -> idem.once(Idemtoken.Operation.key("pay", "42", key).fingerprint(FINGERPRINT), Order.class, grant -> order).result();
    }

    /** The process's CPU time comes in steps of 10 ms, and includes the compiler's threads. */
    static long microsecondsEach(Caller caller, List<String> keys, Order order) throws Exception {
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        long start = system.getProcessCpuTime();
        for (String key : keys) {
            if (caller.once(key, order).lines.size() != order.lines.size()) throw new IllegalStateException("another result");
        }
        return (system.getProcessCpuTime() - start) / 1000 / keys.size();
    }

    static String round(Caller caller, int calls, Order order) throws Exception {
        List<String> keys = Stream.generate(() -> UUID.randomUUID().toString()).limit(calls).toList();
        return microsecondsEach(caller, keys, order) + " " + microsecondsEach(caller, keys, order);
    }

    public static void main(String[] args) throws Exception {
        Caller caller = args[1].equals("bare")
                ? new Bare(args[0], HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build(), new ObjectMapper())
                : client(args[0]);
        boolean isLarge = args[2].equals("large");
        Order order = new Order(1001, IntStream.range(0, isLarge ? 5500 : 1)
                .mapToObj(number -> new Line(100_000 + number, "SKU-" + number, "A blue mug, number " + number, 1 + number % 9, BigDecimal.valueOf(1990 + number, 2)))
                .toList());
        int calls = isLarge ? 40 : 1000;
        // The compiler needs tens of thousands of small calls before it is quiet.
        for (int round = 0; round < (isLarge ? 2 : 12); round++) round(caller, calls, order);
        System.out.println(round(caller, calls, order));
    }
}
