import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.util.RawValue;
import java.io.IOException;
import java.math.BigDecimal;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Flow;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.BaseStream;

/**
 * Runs work once, through idemtoken. Copy this file into your backend; it needs Java 17 and Jackson 2.
 *
 * <pre>
 * var idem = new Idemtoken("http://127.0.0.1:8080", null);
 * var operation = Operation.token("checkout", userId, token).waitMs(5000);
 * Order order = idem.once(operation, Order.class, grant -> placeOrder()).result();
 * </pre>
 */
public final class Idemtoken {
    /** Throw this from work that failed and changed nothing: only then may another attempt run. */
    public static class NoEffect extends RuntimeException {
        public NoEffect(String message) { super(message); }
    }

    /** The work must not run. {@code code} says why. The times are null where the reply has none. */
    public static final class Refused extends RuntimeException {
        public final String code;
        public final Instant grantedAt;
        public final Instant leaseExpiresAt;
        private final transient JsonNode result;

        private Refused(JsonNode problem) {
            super(problem.path("detail").asText());
            code = problem.path("code").asText();
            grantedAt = time(problem.path("granted_at"));
            leaseExpiresAt = time(problem.path("lease_expires_at"));
            result = problem.get("result");
        }

        private static Instant time(JsonNode text) { return text.isTextual() ? Instant.parse(text.asText()) : null; }
    }

    /** The service gave no answer, and this call did not run the work. Answer 503. */
    public static final class Unavailable extends RuntimeException {
        private Unavailable(String message, Throwable cause) { super(message, cause); }
    }

    /** The work ran, but it no longer held the grant, so another attempt may have run it too. */
    public static final class GrantLost extends RuntimeException {
        public final transient Object result;

        private GrantLost(String message, Object result) {
            super(message);
            this.result = result;
        }
    }

    /** {@code handle} is null except on PostgreSQL. */
    public record Grant(long fence, boolean takeover, String handle) {
        public Grant(long fence, boolean takeover) { this(fence, takeover, null); }
    }

    /**
     * @param recorded false while the service has not confirmed the completion
     * @param resultKept false if duplicates get no result: the work returned null, or one that cannot be stored exactly
     */
    public record Outcome<T>(T result, boolean replayed, boolean recorded, boolean resultKept) {
        public Outcome(T result, boolean replayed) { this(result, replayed, true, result != null); }
    }

    public record Operation(ObjectNode fields) {
        public static Operation token(String scope, String subject, String token) {
            return new Operation(owner(scope, subject).put("token", token));
        }

        public static Operation key(String scope, String subject, String key) {
            return new Operation(owner(scope, subject).put("key", key));
        }

        public Operation fingerprint(Object request) { return with("fingerprint", request); }

        public Operation waitMs(int millis) { return with("wait_ms", millis); }

        public Operation leaseSeconds(int seconds) { return with("lease_seconds", seconds); }

        /** False lets the lease lapse even though the work still runs. */
        public Operation renew(boolean renew) { return with("renew", renew); }

        /** The work passes the grant's handle to {@code idemtoken.complete} in its own PostgreSQL transaction. */
        public Operation completesInTransaction() { return with("completes_in_transaction", true); }

        private Operation with(String name, Object value) {
            return new Operation(fields.deepCopy().set(name, JSON.valueToTree(value)));
        }
    }

    private static final ObjectMapper JSON = JsonMapper.builder()
            .findAndAddModules()
            .addModule(new SimpleModule().addDeserializer(Number.class, new ExactNumber()))
            // The scale of 19.90 must survive.
            .nodeFactory(new JsonNodeFactory(true))
            // A derived getter, such as getTotal(), is written but has no field to be read into.
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .disable(MapperFeature.USE_GETTERS_AS_SETTERS)
            .disable(DeserializationFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
            .build();
    private static final System.Logger LOG = System.getLogger(Idemtoken.class.getName());
    private static final long TIMEOUT_MS = 5000;
    private static final int TRIES = 5;
    /** How long the caller waits for a complete or a release to be recorded. After that it goes on in the background. */
    private static final long CALLER_WAITS_MS = 2000;
    private static final long KEEP_TRYING_SECONDS = 60;
    /** The service's default limit. It may hang up on a larger body before its 413 can be read. */
    private static final int LARGE_RESULT_BYTES = 1 << 20;

    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final String url;
    private final String apiKey;

    /** {@code apiKey} is null where the service has none. */
    public Idemtoken(String url, String apiKey) {
        this.url = url.strip().replaceFirst("/+$", "");
        this.apiKey = apiKey == null ? "" : apiKey.strip();
        if (!this.url.matches("(?i)https?://.*")) {
            throw new IllegalArgumentException("the URL of idemtoken must start with http:// or https://");
        }
        if (!this.apiKey.matches("[ -~]*")) {
            throw new IllegalArgumentException("the API key must be one line of printable ASCII");
        }
    }

    public String issue(String scope, String subject) {
        return call("/tokens", owner(scope, subject), reply -> reply.path("token").isTextual()).path("token").asText();
    }

    /** Runs {@code work} and keeps its result as JSON, or returns the first run's result. */
    public <T> Outcome<T> once(Operation operation, Class<T> resultType, Function<Grant, T> work) {
        return run(operation, JSON.constructType(resultType), work);
    }

    /** For a generic result: pass {@code new TypeReference<List<Line>>() {}}. */
    public <T> Outcome<T> once(Operation operation, TypeReference<T> resultType, Function<Grant, T> work) {
        return run(operation, JSON.constructType(resultType.getType()), work);
    }

    private <T> Outcome<T> run(Operation operation, JavaType resultType, Function<Grant, T> work) {
        refuseDeferred(resultType.getRawClass());
        ObjectNode fields = operation.fields;
        boolean completesItself = fields.path("completes_in_transaction").asBoolean(false);
        Hold hold = new Hold(fields);
        Grant grant;
        try {
            grant = hold.claim(fields);
        } catch (Refused refused) {
            if (!refused.code.equals("already_completed")) throw refused;
            return replay(refused.result, resultType);
        }
        if (completesItself && grant.handle == null) {
            hold.report("release", "released");
            throw new IllegalStateException("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
        }

        if (fields.has("lease_seconds") && fields.path("renew").asBoolean(true)) {
            hold.startRenewing(fields.path("lease_seconds").asLong());
        }
        T result;
        try {
            result = work.apply(grant);
        } catch (NoEffect failure) {
            // Any other exception keeps the grant, since the work may have had its effect.
            hold.report("release", "released");
            throw failure;
        } finally {
            hold.workEnded.countDown();
        }
        if (result != null) refuseDeferred(result.getClass());

        hold.keep(result, resultType);
        if (completesItself) {
            briefly(hold::askIfCompleted);
        } else {
            hold.report("complete", "completed");
        }
        if (hold.isLost) throw new GrantLost("the grant was lost while the work ran: " + hold.holder, result);
        return new Outcome<>(result, false, hold.isRecorded, hold.keptResult != null);
    }

    private static <T> Outcome<T> replay(JsonNode stored, JavaType resultType) {
        if (stored == null) return new Outcome<>(null, true, true, false);
        try {
            T result = JSON.readValue(stored.toString(), resultType);
            return new Outcome<>(result, true, true, true);
        } catch (IOException error) {
            throw new IllegalArgumentException("the work is done, but its stored result is no " + resultType.toCanonical(), error);
        }
    }

    /** One attempt's grant, from its claim until it is settled. */
    private final class Hold {
        final String family;
        final String claimPath;
        final ObjectNode holder;
        final CountDownLatch workEnded = new CountDownLatch(1);
        volatile String keptResult;
        volatile boolean isRecorded;
        volatile boolean isLost;

        Hold(ObjectNode fields) {
            family = fields.has("key") ? "/keys" : "/tokens";
            claimPath = fields.has("key") ? "/keys/claim" : "/tokens/consume";
            holder = fields.deepCopy().retain("scope", "subject", "token", "key");
            // The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
            holder.put("attempt", UUID.randomUUID().toString());
        }

        boolean isGranted(JsonNode reply) {
            return reply.path("state").asText().equals("granted") && reply.path("attempt").equals(holder.get("attempt"));
        }

        Grant claim(ObjectNode fields) {
            ObjectNode body = fields.deepCopy().remove(List.of("renew", "completes_in_transaction")).setAll(holder);
            try {
                JsonNode reply = call(claimPath, body, this::isGranted);
                return new Grant(reply.path("fence").asLong(), reply.path("takeover").asBoolean(), reply.path("handle").textValue());
            } catch (Unavailable unavailable) {
                // The grant may have been made, and nobody will use it.
                briefly(() -> post(family + "/release", holder, reply -> true, CALLER_WAITS_MS));
                throw unavailable;
            }
        }

        void startRenewing(long leaseSeconds) {
            // Two renewals in a row can fail before the lease lapses.
            Thread renewer = new Thread(() -> keepRenewing(leaseSeconds * 1000 / 3), "idemtoken-renew");
            renewer.setDaemon(true);
            renewer.start();
        }

        void keepRenewing(long intervalMs) {
            try {
                while (!workEnded.await(intervalMs, TimeUnit.MILLISECONDS)) {
                    try {
                        post(claimPath, holder, this::isGranted, Math.min(intervalMs, TIMEOUT_MS));
                    } catch (Unavailable unavailable) {
                        // The next renewal may get through.
                    }
                }
            } catch (Refused | InterruptedException end) {
                // A refusal is final, and complete will meet it too.
            }
        }

        /** Keeps the result only if a duplicate would get it back unchanged. */
        void keep(Object result, JavaType resultType) {
            if (result == null) return;
            try {
                String text = JSON.writeValueAsString(result);
                Object replayed = JSON.readValue(text, resultType);
                if (isAlike(result, replayed)) {
                    keptResult = text;
                } else {
                    dropResult("it does not come back unchanged as a " + resultType.toCanonical() + "; pass a TypeReference");
                }
            } catch (IOException | RuntimeException | StackOverflowError error) {
                dropResult(error.toString().lines().findFirst().orElse(""));
            }
        }

        void dropResult(String reason) {
            keptResult = null;
            log("duplicates get no result (" + reason + ")");
        }

        void log(String message) { LOG.log(System.Logger.Level.WARNING, "idemtoken: " + message + ": " + holder); }

        void askIfCompleted() {
            JsonNode status = post(family + "/status", holder.deepCopy().without("attempt"), reply -> reply.has("state"), CALLER_WAITS_MS);
            isLost = status.has("attempt") && !status.get("attempt").equals(holder.get("attempt"));
            isRecorded = status.path("state").asText().equals("completed");
            if (isRecorded) keptResult = status.has("result") ? status.get("result").toString() : null;
        }

        void report(String verb, String state) { briefly(() -> keepReporting(verb, state)); }

        void keepReporting(String verb, String state) {
            long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(KEEP_TRYING_SECONDS);
            int failures = 0;
            while (!isRecorded) {
                String result = keptResult;
                ObjectNode body = result == null ? holder : holder.deepCopy().putRawValue("result", new RawValue(result));
                try {
                    post(family + "/" + verb, body, reply -> reply.path("state").asText().equals(state), TIMEOUT_MS);
                    isRecorded = true;
                } catch (Refused refused) {
                    if (result == null || !List.of("too_large", "invalid_request").contains(refused.code)) {
                        isLost = refused.code.equals("not_holder");
                        log(verb + " was refused (" + refused.code + "); reconcile this operation");
                        return;
                    }
                    dropResult(refused.getMessage());
                } catch (Unavailable error) {
                    if (System.nanoTime() - deadline > 0) {
                        log(verb + " failed (" + error.getMessage() + "); reconcile this operation");
                        return;
                    }
                    if (result != null && result.getBytes(StandardCharsets.UTF_8).length > LARGE_RESULT_BYTES) {
                        dropResult("it is too large to send");
                    }
                    if (failures == 0) log(verb + " failed (" + error.getMessage() + "); trying again");
                    failures++;
                    pause(Math.min(200L * failures, 1000));
                }
            }
            if (failures > 0) log(verb + " is now recorded");
        }
    }

    /**
     * Runs the task on a thread of its own, which an interrupt of the caller cannot stop, and waits a short while for
     * it. The thread is no daemon, so a program that ends normally waits for it.
     */
    private static void briefly(Runnable task) {
        CompletableFuture.runAsync(task, job -> {
                    Thread reporter = new Thread(job, "idemtoken-report");
                    reporter.setDaemon(false);
                    reporter.start();
                })
                .exceptionally(failure -> null)
                .completeOnTimeout(null, CALLER_WAITS_MS, TimeUnit.MILLISECONDS)
                .join();
    }

    private static ObjectNode owner(String scope, String subject) {
        return JSON.createObjectNode().put("scope", scope).put("subject", subject);
    }

    private JsonNode call(String path, ObjectNode body, Predicate<JsonNode> isExpected) {
        for (int number = 1; ; number++) {
            try {
                return post(path, body, isExpected, TIMEOUT_MS + body.path("wait_ms").asLong());
            } catch (Unavailable unavailable) {
                if (number >= TRIES) throw unavailable;
            }
            pause(200L * ((1 << number) - 1));
        }
    }

    private static void pause(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw new Unavailable("interrupted", interrupted);
        }
    }

    /** One try. A success must be the expected one, since a proxy can answer 200 too. */
    private JsonNode post(String path, ObjectNode body, Predicate<JsonNode> isExpected, long timeoutMs) {
        int status;
        JsonNode reply;
        try {
            HttpResponse<String> response = send(path, body, timeoutMs);
            status = response.statusCode();
            reply = response.body().stripLeading().startsWith("{")
                    ? JSON.reader(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS).readTree(response.body())
                    : JSON.createObjectNode();
        } catch (IOException | ExecutionException | TimeoutException | InterruptedException error) {
            if (error instanceof InterruptedException) Thread.currentThread().interrupt();
            throw new Unavailable(path + ": " + error, error);
        }
        if ((status == 200 || status == 201) && isExpected.test(reply)) return reply;
        if (status == 413) {
            throw new Refused(JSON.createObjectNode().put("code", "too_large").put("detail", "The body is over the limit."));
        }
        boolean isFinal = status >= 400 && status < 500 && status != 408 && status != 429;
        if (isFinal && reply.path("code").isTextual()) throw new Refused(reply);
        throw new Unavailable(path + ": " + status + " " + reply.path("code").asText("with a reply that is not from idemtoken"), null);
    }

    private HttpResponse<String> send(String path, ObjectNode body, long timeoutMs)
            throws IOException, ExecutionException, TimeoutException, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(url + path))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofByteArray(JSON.writeValueAsBytes(body)));
        if (!apiKey.isEmpty()) request.header("Authorization", "Bearer " + apiKey);
        // The request's own timeout ends when the headers arrive, so it would not end a stalled body.
        var response = http.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString());
        try {
            return response.get(timeoutMs, TimeUnit.MILLISECONDS);
        } finally {
            response.cancel(true);
        }
    }

    private static void refuseDeferred(Class<?> type) {
        List<Class<?>> deferred = List.of(
                Future.class, CompletionStage.class, Flow.Publisher.class, BaseStream.class, Runnable.class, Callable.class, Supplier.class);
        if (deferred.stream().anyMatch(kind -> kind.isAssignableFrom(type)) || isReactive(type)) {
            throw new IllegalArgumentException("the work returns a " + type.getName() + ", so it may not be done yet: wait for it inside the work");
        }
    }

    /** Reactor's Mono and Flux, known by name so that this file does not need them. */
    private static boolean isReactive(Class<?> type) {
        if (type == null) return false;
        return type.getName().equals("org.reactivestreams.Publisher")
                || isReactive(type.getSuperclass())
                || Arrays.stream(type.getInterfaces()).anyMatch(Idemtoken::isReactive);
    }

    /** False if a replay has other content or other classes, such as a Map where the result had a Line. */
    private static boolean isAlike(Object result, Object replayed) throws IOException {
        if (result == null || replayed == null) return result == replayed;
        if (result instanceof Map<?, ?> first && replayed instanceof Map<?, ?> second) {
            return first.keySet().equals(second.keySet())
                    && isAlike(first.keySet().stream().map(first::get).toList(), first.keySet().stream().map(second::get).toList());
        }
        if (result instanceof Collection<?> first && replayed instanceof Collection<?> second) {
            if (first.size() != second.size()) return false;
            // Two sets need not be in the same order.
            if (second instanceof Set) return true;
            var others = second.iterator();
            for (Object item : first) {
                if (!isAlike(item, others.next())) return false;
            }
            return true;
        }
        boolean isSameKind = result.getClass().isInstance(replayed)
                || replayed.getClass().isInstance(result)
                || result instanceof Number && replayed instanceof Number;
        boolean isSameJson = JSON.readTree(JSON.writeValueAsString(result)).equals(JSON.readTree(JSON.writeValueAsString(replayed)));
        // Jackson writes NaN as a string. Where no class is declared, it also comes back as one.
        JsonNode before = JSON.valueToTree(result), after = JSON.valueToTree(replayed);
        boolean hasSameNumbers = before.equals((one, other) -> Boolean.compare(one.isNumber(), other.isNumber()), after);
        return isSameKind && isSameJson && hasSameNumbers;
    }

    /** For a number whose class is not declared, as in a Map: a Double if that is exact, or else a BigDecimal. */
    private static final class ExactNumber extends JsonDeserializer<Number> {
        @Override
        public Number deserialize(JsonParser parser, DeserializationContext context) throws IOException {
            if (parser.isExpectedNumberIntToken()) return parser.getNumberValue();
            BigDecimal exact = new BigDecimal(parser.getText());
            double rounded = exact.doubleValue();
            if (Double.isFinite(rounded) && BigDecimal.valueOf(rounded).equals(exact)) return rounded;
            return exact;
        }
    }
}
