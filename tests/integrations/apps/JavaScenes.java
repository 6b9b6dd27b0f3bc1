import com.fasterxml.jackson.annotation.JsonFormat;
import com.fasterxml.jackson.annotation.JsonIgnore;
import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.JsonSubTypes;
import com.fasterxml.jackson.annotation.JsonTypeInfo;
import com.fasterxml.jackson.annotation.JsonValue;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import idemtoken.Idemtoken;
import idemtoken.Idemtoken.NoEffect;
import idemtoken.Idemtoken.Operation;
import java.io.IOException;
import java.math.BigDecimal;
import java.net.http.HttpClient;
import java.sql.SQLException;
import java.sql.Timestamp;
import java.time.Duration;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.util.Date;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinTask;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/** For test_java_client.py. It takes a URL and a scene, and prints what it sees as "name: value". */
public class JavaScenes {
    static Idemtoken idem;

    static Operation key(String name) { return Operation.key("pay", "42", name); }

    static void show(String name, Object value) { System.out.println(name + ": " + value); }

    static void blockedPool() throws InterruptedException {
        var blocked = new CountDownLatch(ForkJoinPool.getCommonPoolParallelism());
        for (long task = blocked.getCount(); task > 0; task--) {
            CompletableFuture.runAsync(() -> {
                blocked.countDown();
                while (true) LockSupport.park();
            });
        }
        blocked.await();
        show("blocked", ForkJoinPool.getCommonPoolParallelism());
        for (String call : List.of("first", "second")) show(call, idem.once(key("order"), Long.class, grant -> 1001L));
    }

    /** It compiles only if {@code once} throws exactly what the work and find throw. */
    static void checkedExceptions() {
        try {
            idem.once(key("work"), Long.class, grant -> { throw new SQLException("from the work"); });
        } catch (SQLException failure) {
            show(failure.getMessage(), idem.status(key("work")).state());
        }
        try {
            idem.once(key("find"), Long.class, grant -> { throw new SQLException(); }, () -> { throw new IOException("from find"); });
        } catch (SQLException | IOException failure) {
            show(failure.getMessage(), idem.status(key("find")).state());
        }
    }

    public static class OutOfStock extends NoEffect {
        final String sku;

        public OutOfStock() { this(null, null); }

        OutOfStock(String sku, Throwable cause) {
            super("out of stock");
            this.sku = sku;
            if (cause != null) initCause(cause);
        }
    }

    static NoEffect thrownBy(String name, Runnable work) {
        try {
            idem.once(key(name), Void.class, grant -> {
                work.run();
                return null;
            });
            throw new AssertionError(name);
        } catch (NoEffect noEffect) {
            return noEffect;
        }
    }

    static void noEffect() {
        var constant = new OutOfStock("mug", new SQLException());
        var copy = (OutOfStock) thrownBy("subclass", () -> { throw constant; });
        show("subclass", copy.getMessage() + ", " + copy.sku + ", " + copy.getCause());
        show("cause", thrownBy("cause", () -> { throw new NoEffect("no", new IOException()); }).getCause());
        show("no cause", thrownBy("no cause", () -> { throw new NoEffect("no"); }).getCause());
        thrownBy("same constant again", () -> { throw constant; });
        thrownBy("around another thread", () -> {
            var inner = ForkJoinTask.adapt((Runnable) () -> { throw thrownBy("inner", () -> { throw constant; }); });
            new Thread(inner::quietlyInvoke).start();
            inner.join();
        });
        thrownBy("raised anew", () -> { throw new NoEffect("mine", thrownBy("inner", () -> { throw constant; })); });
        for (String name : List.of("same constant again", "around another thread", "inner", "raised anew")) show(name, idem.status(key(name)).state());
    }

    public record Line(String sku, BigDecimal unitPrice) {}

    public record Box<T>(T content) {}

    public enum State { PAID { } }

    public record Rich(UUID id, State state, LocalDate day, OffsetDateTime at, ZoneId zone, Set<Line> lines, Map<Long, Line> byId, byte[] bytes) {}

    public static class Row {
        public long id = 1001;
        public List<Part> parts = List.of(new Part());

        @Override public boolean equals(Object other) { return other instanceof Row row && row.id == id; }

        @Override public int hashCode() { return Long.hashCode(id); }
    }

    public static class Part {
        public int count = 2;
    }

    public static class Flagged extends Row {
        private boolean isPaid;
        @JsonIgnore public String secret;

        Flagged with(String secret) {
            this.secret = secret;
            isPaid = true;
            return this;
        }

        public boolean isPaid() { return isPaid; }

        public void setPaid(boolean paid) { isPaid = paid; }
    }

    public static class Named extends Row {
        public Part firstPart = new Part();
    }

    public static class ReadOnly {
        @JsonProperty(access = JsonProperty.Access.READ_ONLY) public UUID id = UUID.randomUUID();
    }

    @JsonIgnoreProperties(value = "id", allowGetters = true)
    public static class GetterOnly {
        public UUID id = UUID.randomUUID();
    }

    public static class NoConstructor {
        public final long id;

        NoConstructor(long id) { this.id = id; }
    }

    public record Day(@JsonFormat(pattern = "yyyy-MM-dd") Date day) {}

    public record Masked(String card) {
        @JsonValue public String shown() { return "****"; }
    }

    @JsonTypeInfo(use = JsonTypeInfo.Id.NAME)
    @JsonSubTypes(@JsonSubTypes.Type(Card.class))
    public interface Payment {}

    public record Card(int cents) implements Payment {}

    public record Sku(String code) {}

    public static class Summing {
        public int total;
        private List<Integer> lines;

        public List<Integer> getLines() { return lines; }

        public void setLines(List<Integer> lines) {
            this.lines = lines;
            total += lines.get(0);
        }
    }

    public record Holding(@JsonIgnoreProperties("isPaid") List<Flagged> rows) {}

    static <T> void twice(String name, TypeReference<T> type, T result) throws IOException {
        var first = idem.once(key(name), type, grant -> result);
        var second = idem.once(key(name), type, grant -> { throw new AssertionError(name); });
        if (!first.recorded() || first.resultKept() != second.resultKept()) throw new AssertionError(name);
        show(name, !first.resultKept() ? "not kept" : textOf(second.result()).equals(textOf(result)) ? "kept" : "changed");
    }

    static String textOf(Object result) throws IOException {
        return result instanceof Row ? new ObjectMapper().writeValueAsString(result) : result.toString().replaceAll("\\[B@\\w+", "");
    }

    static void results() throws IOException {
        var line = new Line("mug \ud83d", new BigDecimal("19.90"));
        var at = OffsetDateTime.parse("2027-01-02T03:04:05+02:00");
        twice("rich", new TypeReference<Rich>() {},
                new Rich(UUID.randomUUID(), State.PAID, at.toLocalDate(), at, ZoneId.of("Europe/Oslo"), Set.of(line), Map.of(1L, line), new byte[] {1}));
        twice("generic", new TypeReference<Box<Line>>() {}, new Box<>(line));
        twice("bean", new TypeReference<Row>() {}, new Row());
        twice("field with another name", new TypeReference<Flagged>() {}, new Flagged().with(null));
        twice("polymorphic", new TypeReference<List<Payment>>() {}, List.of(new Card(5)));
        twice("tree", new TypeReference<JsonNode>() {}, new ObjectMapper().readTree("{\"price\":0.1}"));
        twice("ignored field", new TypeReference<Flagged>() {}, new Flagged().with("secret"));
        twice("read-only id", new TypeReference<ReadOnly>() {}, new ReadOnly());
        twice("getter-only id", new TypeReference<GetterOnly>() {}, new GetterOnly());
        twice("subclass", new TypeReference<Row>() {}, new Flagged());
        twice("no constructor", new TypeReference<NoConstructor>() {}, new NoConstructor(1));
        twice("short format", new TypeReference<Day>() {}, new Day(new Date(1)));
        twice("masked", new TypeReference<Masked>() {}, new Masked("4242"));
        twice("timestamp", new TypeReference<Date>() {}, Timestamp.valueOf("2027-01-02 03:04:05.000006"));
        twice("undeclared record", new TypeReference<Box<Object>>() {}, new Box<>(line));
        twice("undeclared key", new TypeReference<Object>() {}, Map.of(1, 2));
        twice("undeclared NaN", new TypeReference<Object>() {}, Double.NaN);
        twice("record as a key", new TypeReference<Map<Sku, Integer>>() {}, Map.of(new Sku("mug"), 1));
        var summing = new Summing();
        summing.setLines(List.of(5));
        twice("setter that adds", new TypeReference<Summing>() {}, summing);
        twice("equal by its id", new TypeReference<Holding>() {}, new Holding(List.of(new Flagged().with("secret"))));
        var lazy = List.of(1).iterator();
        twice("iterator", new TypeReference<Iterator<Integer>>() {}, lazy);
        if (!lazy.hasNext()) throw new AssertionError("the iterator was used up");
        idem = idem.withMapper(new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE));
        twice("own mapper", new TypeReference<Named>() {}, new Named());
        twice("own mapper's decimal", new TypeReference<Object>() {}, List.of(new BigDecimal("1.00000000000000000001"), 0.1));
    }

    static void replays() {
        for (String name : List.of("same", "null extra", "other field", "fraction")) {
            var outcome = idem.once(key(name), Part.class, grant -> null);
            show(name, outcome.resultKept() ? outcome.result().count : "not kept");
        }
    }

    static void fingerprints() {
        List<Object> requests = List.of(
                LongStream.rangeClosed(1, 4000).boxed().collect(Collectors.toSet()),
                Set.of(new BigDecimal("12345678.9"), new BigDecimal("11"), new BigDecimal("0.0001"), 5e-5),
                Set.of(new Line("b", BigDecimal.ONE), new Line("a", BigDecimal.TEN), Set.of("y", "x")));
        for (Object request : requests) idem.once(key("key" + requests.indexOf(request)).fingerprint(request), Long.class, grant -> 1L);
    }

    static void emptyOptionals() {
        for (Object empty : List.of(Optional.empty(), OptionalLong.empty())) {
            try {
                show(empty.toString(), idem.once(Operation.token("pay", "42", "0".repeat(32)), Object.class, grant -> 1, () -> empty));
            } catch (Idemtoken.Refused refused) {
                show(empty.toString(), refused.code);
            }
        }
    }

    static void unavailable() {
        try {
            idem.withDeadline(Duration.ofSeconds(1)).once(key("order"), Long.class, grant -> 1L);
        } catch (Idemtoken.Unavailable unavailable) {
            idem.flush();
            show("unavailable", unavailable.getMessage());
        }
    }

    static void interrupted() {
        Thread.currentThread().interrupt();
        unavailable();
        show("flag", Thread.interrupted());
    }

    static void stalled() throws IOException {
        show("state", idem.status(key("order")).state());
        System.in.read();
    }

    static void redirects() {
        try {
            idem.withHttpClient(HttpClient.newBuilder().followRedirects(HttpClient.Redirect.NORMAL).build());
        } catch (IllegalArgumentException refusal) {
            show("refused", refusal.getMessage());
        }
    }

    public static void main(String[] args) throws ReflectiveOperationException {
        idem = new Idemtoken(args[0], null);
        JavaScenes.class.getDeclaredMethod(args[1]).invoke(null);
    }
}
