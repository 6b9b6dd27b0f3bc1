import com.fasterxml.jackson.annotation.JsonIgnore;
import com.fasterxml.jackson.core.type.TypeReference;
import idemtoken.Idemtoken;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.io.IOException;
import java.net.Authenticator;
import java.net.CookieHandler;
import java.net.ProxySelector;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Scanner;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;

public class Drive {
    public record Line(int order, BigDecimal price, Object note) {
        public BigDecimal getTotal() { return price.multiply(BigDecimal.TEN); }
    }

    public record Payment(String currency, @JsonIgnore int cents) {}

    public record Delivery(LocalDate day, Instant orderedAt, String coupon) {}

    public static class Raises {
        public int getStatus() { throw new AssertionError("the session is closed"); }
    }

    /** Adds a header to each request, as a tracing library's wrapper does. */
    static class Marking extends HttpClient {
        final HttpClient inner = HttpClient.newHttpClient();

        @Override
        public <T> HttpResponse<T> send(HttpRequest request, HttpResponse.BodyHandler<T> handler) throws IOException, InterruptedException {
            return inner.send(HttpRequest.newBuilder(request, (name, value) -> true).header("X-Own-Client", "yes").build(), handler);
        }

        @Override public Redirect followRedirects() { return inner.followRedirects(); }
        @Override public Version version() { return inner.version(); }
        @Override public Optional<CookieHandler> cookieHandler() { return inner.cookieHandler(); }
        @Override public Optional<Duration> connectTimeout() { return inner.connectTimeout(); }
        @Override public Optional<ProxySelector> proxy() { return inner.proxy(); }
        @Override public Optional<Authenticator> authenticator() { return inner.authenticator(); }
        @Override public Optional<Executor> executor() { return inner.executor(); }
        @Override public SSLContext sslContext() { return inner.sslContext(); }
        @Override public SSLParameters sslParameters() { return inner.sslParameters(); }

        @Override
        public <T> CompletableFuture<HttpResponse<T>> sendAsync(HttpRequest request, HttpResponse.BodyHandler<T> handler) {
            throw new UnsupportedOperationException();
        }

        @Override
        public <T> CompletableFuture<HttpResponse<T>> sendAsync(
                HttpRequest request, HttpResponse.BodyHandler<T> handler, HttpResponse.PushPromiseHandler<T> pushes) {
            throw new UnsupportedOperationException();
        }
    }

    static final Map<String, Object> FOUND = new HashMap<>(Map.of("false", false, "empty", List.of(), "zero", 0, "blank", "", "order", 1001));

    static {
        FOUND.putAll(Map.of("zero as text", "0", "flag", Map.of("exists", false), "no id", Collections.singletonMap("id", null)));
        FOUND.putAll(Map.of("no rows", Stream.empty(), "list", Collections.singletonList(null)));
        FOUND.putAll(Map.of("row", Map.of("id", 1, "order", 1001), "wrapped", Map.of("order", 1001), "bare row", Map.of("order", 1001)));
    }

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
            case "ordinary" -> new Delivery(LocalDate.of(2027, 1, quantity), Instant.EPOCH, null);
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
            case "grant" -> System.out.println(grant.takeover() + " " + (grant.reason() == null ? "none" : grant.reason()) + " " + grant.fence());
            case "nested" -> {
                JOB.put("work", "fail");
                new Idemtoken(JOB.get("url"), JOB.get("api_key")).once(named("-inner"), Object.class, Drive::work);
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
            case "lookalike" -> Map.of("order", 1001, "headers", "", "status", 500);
            case "error" -> new Exception();
            case "response" -> HttpClient.newHttpClient()
                    .sendAsync(HttpRequest.newBuilder(URI.create(JOB.get("url"))).build(), HttpResponse.BodyHandlers.ofString()).join();
            default -> order;
        };
    }

    static Idemtoken.Operation named(String suffix) { return Idemtoken.Operation.key("pay", "42", JOB.get("name") + suffix); }

    static Object hostile(String shape) {
        List<Object> loop = new ArrayList<>();
        loop.add(loop);
        String[] parts = shape.split("\\.");
        Object value = Map.of("raises", new Raises(), "loops", loop, "hides", new Payment("EUR", 1), "huge", "x".repeat(3_000_000)).get(parts[0]);
        for (int place = 1; place < parts.length; place++) value = parts[place].equals("list") ? List.of(value) : Map.of("part", value);
        return value;
    }

    static String runTwice(Idemtoken idem, String shape) {
        var runs = new AtomicInteger();
        for (int run = 0; run < 2; run++) idem.once(named(shape), Object.class, grant -> runs.incrementAndGet() > 0 ? hostile(shape) : null);
        return runs + " " + idem.status(named(shape)).state();
    }

    static Idemtoken.Find<Object, IOException> find() {
        if (!JOB.containsKey("find")) return null;
        Idemtoken.Find<Object, IOException> find = () -> {
            if (JOB.get("find").equals("raises")) throw new IOException("crashed");
            return FOUND.get(JOB.get("find"));
        };
        return JOB.get("find").equals("wrapped") ? Idemtoken.foundUnlessNull(find) : find;
    }

    static String overlap(Idemtoken idem) throws Exception {
        var constant = new Idemtoken.NoEffect("no effect");
        var secondIsWorking = new CountDownLatch(1);
        var firstIsWorking = new CountDownLatch(1);
        var first = new FutureTask<>(() -> noEffectOf(idem, "", grant -> {
            firstIsWorking.countDown();
            secondIsWorking.await();
            throw constant;
        }));
        new Thread(first).start();
        firstIsWorking.await();
        String second = noEffectOf(idem, "-other", grant -> {
            secondIsWorking.countDown();
            first.get();
            throw constant;
        });
        return first.get() + "\n" + second;
    }

    static String noEffectOf(Idemtoken idem, String suffix, Idemtoken.Work<Object, Exception> work) throws Exception {
        try {
            return "ran " + idem.once(named(suffix), Object.class, work).result();
        } catch (Idemtoken.NoEffect noEffect) {
            return noEffect.getMessage();
        }
    }

    static String drive() throws Exception {
        var idem = new Idemtoken(JOB.get("url"), JOB.get("api_key")).withDeadline(Duration.ofSeconds(number("deadline")));
        if (JOB.containsKey("http")) idem = idem.withHttpClient(new Marking());
        if (JOB.containsKey("cancel_after_ms")) {
            CompletableFuture.delayedExecutor(number("cancel_after_ms"), TimeUnit.MILLISECONDS).execute(Thread.currentThread()::interrupt);
        }
        try {
            return drive(idem);
        } catch (Idemtoken.Unavailable unavailable) {
            if (!Thread.currentThread().isInterrupted()) throw unavailable;
            idem.flush();
            return "cancelled";
        }
    }

    static String drive(Idemtoken idem) throws Exception {
        if (JOB.get("work").equals("overlapping")) return overlap(idem);
        if (JOB.get("work").equals("show")) return idem.toString();
        if (JOB.get("work").equals("issue")) {
            return Stream.generate(() -> idem.issue("pay", "42")).limit(number("quantity")).collect(Collectors.joining("\n"));
        }
        if (JOB.get("work").equals("hostile")) {
            return Stream.of(JOB.get("shapes").split(",")).map(shape -> runTwice(idem, shape)).collect(Collectors.joining("\n"));
        }
        if (JOB.get("work").equals("time")) {
            var delivery = new Delivery(LocalDate.of(2027, 1, 2), Instant.EPOCH, null);
            return "" + Stream.of(1, 2).allMatch(run -> idem.once(named(""), Delivery.class, grant -> delivery).result().equals(delivery));
        }
        var operation = JOB.get("kind").equals("key")
                ? Idemtoken.Operation.key("pay", "42", JOB.get("name"))
                : Idemtoken.Operation.token("pay", "42", JOB.get("name").equals("missing") ? null : JOB.get("name"));
        operation = operation.fingerprint(fingerprint()).waitMs(number("wait")).renew(JOB.get("renew").equals("yes"));
        if (number("lease") != 0) operation = operation.leaseSeconds(number("lease"));
        if (number("recover") != 0) operation = operation.recoverAfterSeconds(number("recover"));
        if (JOB.get("transaction").equals("yes")) operation = operation.completesInTransaction();
        if (JOB.containsKey("first_sent_at")) operation = operation.firstSentAt(Instant.parse(JOB.get("first_sent_at")));
        if (JOB.get("work").equals("cancel")) idem.cancel(operation);
        if (List.of("cancel", "status").contains(JOB.get("work"))) {
            var status = idem.status(operation);
            return status.state() + " " + status.fence();
        }
        if (JOB.get("work").equals("deferred")) {
            idem.once(operation, CompletableFuture.class, grant -> new CompletableFuture<Line>());
            return "ran nothing";
        }

        Idemtoken.Outcome<?> outcome = JOB.containsKey("type")
                ? idem.once(operation, Object.class, Drive::workOfAnyType, find())
                : idem.once(operation, new TypeReference<List<Line>>() {}, Drive::work);
        return (outcome.replayed() ? "replayed " : "ran ") + describe(outcome.result())
                + (outcome.recorded() ? "" : " unrecorded") + (outcome.resultKept() ? "" : " unkept");
    }

    static String describe(Object result) {
        if (result instanceof Map<?, ?> row) return "" + row.get("order");
        if (!(result instanceof List<?> lines)) return result == null ? "nothing" : result.toString();
        if (lines.equals(RICH)) return "exactly";
        return lines.get(0) instanceof Line line && line.order() != 0 ? "" + line.order() : "other";
    }

    public static void main(String[] words) throws Exception {
        for (String word : words) JOB.put(word.split("=", 2)[0], word.split("=", 2)[1]);
        try {
            System.out.println(drive());
        } catch (Idemtoken.Refused refused) {
            System.out.println("refused " + refused.code + (refused.grantedAt == null ? "" : " with its time"));
            refused.printStackTrace();
        } catch (Idemtoken.ResultNotKept notKept) {
            System.out.println("result not kept");
        } catch (Idemtoken.Unavailable unavailable) {
            System.out.println("unavailable");
            unavailable.printStackTrace();
        } catch (Idemtoken.GrantLost lost) {
            System.out.println("lost " + describe(lost.result));
        } catch (Idemtoken.NoEffect | ArithmeticException | IOException failure) {
            System.out.println(failure.getMessage());
        } catch (IllegalArgumentException | IllegalStateException rejection) {
            System.out.println("rejected");
            rejection.printStackTrace();
        }
    }
}
