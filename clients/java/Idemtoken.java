//[package.line]

import com.fasterxml.jackson.annotation.JsonAutoDetect;
import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.AnnotationIntrospector;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.cfg.MapperConfig;
import com.fasterxml.jackson.databind.introspect.Annotated;
import com.fasterxml.jackson.databind.introspect.AnnotatedMember;
import com.fasterxml.jackson.databind.introspect.AnnotatedMethod;
import com.fasterxml.jackson.databind.introspect.AnnotationIntrospectorPair;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.node.POJONode;
import com.fasterxml.jackson.databind.util.RawValue;
import java.io.IOException;
import java.math.BigDecimal;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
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
import java.util.concurrent.ConcurrentHashMap;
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
 * Runs work once, through idemtoken. This file also works alone, copied into your backend; it needs Java 17 and Jackson 2.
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
        /** "void" for a token whose use the store may have lost. Otherwise null. */
        public final String reason;
        public final Instant grantedAt;
        public final Instant leaseExpiresAt;
        private final transient JsonNode result;

        private Refused(JsonNode problem) {
            super(problem.path("detail").asText());
            code = problem.path("code").asText();
            reason = problem.path("reason").textValue();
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

    /** What the service has. It is never a grant, and the state "unknown" is not final. Absent parts are null. */
    public record Status(String state, String attempt, long fence, boolean takeover, JsonNode result) {}

    public record Operation(ObjectNode fields) {
        public static Operation token(String scope, String subject, String token) {
            return new Operation(owner(scope, subject).put("token", token));
        }

        public static Operation key(String scope, String subject, String key) {
            return new Operation(owner(scope, subject).put("key", key));
        }

        /** It is turned into JSON when the operation is sent, by that client's mapper. */
        public Operation fingerprint(Object request) { return new Operation(fields.deepCopy().putPOJO("fingerprint", request)); }

        /** For a key: a time no later than the first try, such as when the cart was made. */
        public Operation firstSentAt(Instant time) { return with("first_sent_at", time.toString()); }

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

    private static final Set<CompletableFuture<Void>> REPORTS = ConcurrentHashMap.newKeySet();

    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final String url;
    private final String apiKey;
    private final Duration deadline;
    private final ObjectMapper results;
    private final ObjectMapper fingerprints;

    /** {@code apiKey} is null where the service has none. */
    public Idemtoken(String url, String apiKey) { this(url, apiKey, Duration.ofSeconds(10), JSON); }

    /** A client with this limit on all the tries of one call together. {@code waitMs} is added to it. */
    public Idemtoken withDeadline(Duration limit) { return new Idemtoken(url, apiKey, limit, results); }

    /** A client that writes results and fingerprints with your mapper, such as Spring's. */
    public Idemtoken withMapper(ObjectMapper mapper) { return new Idemtoken(url, apiKey, deadline, mapper); }

    private Idemtoken(String url, String apiKey, Duration deadline, ObjectMapper mapper) {
        this.deadline = deadline;
        results = mapper;
        fingerprints = mapper.copy()
                .setVisibility(PropertyAccessor.FIELD, JsonAutoDetect.Visibility.ANY)
                .setAnnotationIntrospector(new ShowingWriteOnly(mapper.getSerializationConfig().getAnnotationIntrospector()));
        this.url = url.strip().replaceFirst("/+$", "");
        this.apiKey = apiKey == null ? "" : apiKey.strip();
        if (!this.url.matches("(?i)https?://.*")) {
            throw new IllegalArgumentException("the URL of idemtoken must start with http:// or https://");
        }
        if (!this.apiKey.matches("[ -~]*")) {
            throw new IllegalArgumentException("the API key must be one line of printable ASCII");
        }
    }

    public String issue(String scope, String subject) { return issue(scope, subject, null, null); }

    /** A null leaves that limit to the service. */
    public String issue(String scope, String subject, Integer ttlSeconds, Integer maxLive) {
        ObjectNode body = owner(scope, subject).put("ttl_seconds", ttlSeconds).put("max_live", maxLive);
        return call("/tokens", body, reply -> reply.path("token").isTextual()).path("token").asText();
    }

    public Status status(Operation operation) {
        JsonNode reply = ask("status", operation, answer -> answer.has("state"));
        return new Status(reply.get("state").asText(), reply.path("attempt").textValue(), reply.path("fence").asLong(),
                reply.path("takeover").asBoolean(), reply.get("result"));
    }

    /** Makes sure that the work does not start. Throws {@link Refused} if it is too late to be sure. */
    public void cancel(Operation operation) {
        ask("cancel", operation, reply -> reply.path("state").asText().equals("cancelled"));
    }

    /** Waits for the completions that are still being tried. Call it where the process may be frozen or ended. */
    public void flush() { REPORTS.forEach(CompletableFuture::join); }

    private JsonNode ask(String verb, Operation operation, Predicate<JsonNode> isExpected) {
        ObjectNode body = operation.fields.deepCopy().retain("scope", "subject", "token", "key", "first_sent_at");
        return call((body.has("key") ? "/keys/" : "/tokens/") + verb, body, isExpected);
    }

    /** Runs {@code work} and keeps its result as JSON, or returns the first run's result. */
    public <T> Outcome<T> once(Operation operation, Class<T> resultType, Function<Grant, T> work) {
        return once(operation, resultType, work, () -> null);
    }

    /** For a generic result: pass {@code new TypeReference<List<Line>>() {}}. */
    public <T> Outcome<T> once(Operation operation, TypeReference<T> resultType, Function<Grant, T> work) {
        return once(operation, resultType, work, () -> null);
    }

    /** {@code find} returns an earlier run's result from your own table, or null. */
    public <T> Outcome<T> once(Operation operation, Class<T> resultType, Function<Grant, T> work, Supplier<T> find) {
        return run(operation, results.constructType(resultType), work, find);
    }

    public <T> Outcome<T> once(Operation operation, TypeReference<T> resultType, Function<Grant, T> work, Supplier<T> find) {
        return run(operation, results.constructType(resultType.getType()), work, find);
    }

    private <T> Outcome<T> run(Operation operation, JavaType resultType, Function<Grant, T> work, Supplier<T> find) {
        refuseDeferred(resultType.getRawClass());
        ObjectNode fields = withFingerprintAsJson(operation.fields);
        boolean completesItself = fields.path("completes_in_transaction").asBoolean(false);
        Hold hold = new Hold(fields);
        Grant grant;
        try {
            grant = hold.claim(fields);
        } catch (Refused refused) {
            if (List.of("token_invalid", "key_forgotten").contains(refused.code)) return foundOr(find, refused);
            if (!refused.code.equals("already_completed")) throw refused;
            return refused.result == null ? new Outcome<>(find.get(), true, true, false) : replay(refused.result, resultType);
        }
        if (completesItself && grant.handle == null) {
            hold.report("release", "released");
            throw new IllegalStateException("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
        }

        if (fields.has("lease_seconds") && fields.path("renew").asBoolean(true)) {
            hold.startRenewing(fields.path("lease_seconds").asLong());
        }
        T result = hold.findOrWork(find, () -> work.apply(grant));
        if (result != null) refuseDeferred(result.getClass());

        hold.keep(result, resultType);
        if (completesItself && hold.workBegan) {
            briefly(hold::askIfCompleted, CALLER_WAITS_MS);
        } else {
            hold.report("complete", "completed");
        }
        if (hold.isLost) return foundOr(find, new GrantLost("the grant was lost while the work ran: " + hold.holder, result));
        return new Outcome<>(result, !hold.workBegan, hold.isRecorded, hold.keptResult != null);
    }

    private static <T> Outcome<T> foundOr(Supplier<T> find, RuntimeException doubt) {
        T found = find.get();
        if (found == null) throw doubt;
        return new Outcome<>(found, true, false, false);
    }

    private ObjectNode withFingerprintAsJson(ObjectNode fields) {
        if (!(fields.get("fingerprint") instanceof POJONode request)) return fields;
        try {
            return fields.deepCopy().putRawValue("fingerprint", new RawValue(fingerprints.writeValueAsString(request.getPojo())));
        } catch (IOException error) {
            throw new IllegalArgumentException("the fingerprint has no JSON form", error);
        }
    }

    private <T> Outcome<T> replay(JsonNode stored, JavaType resultType) {
        try {
            T result = results.readValue(stored.toString(), resultType);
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
        boolean workBegan;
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
                briefly(() -> post(family + "/release", holder, reply -> true, CALLER_WAITS_MS), deadline.toMillis() / 10);
                throw unavailable;
            }
        }

        <T> T findOrWork(Supplier<T> find, Supplier<T> work) {
            try {
                T found = find.get();
                workBegan = found == null;
                return workBegan ? work.get() : found;
            } catch (Throwable failure) {
                workEnded.countDown();
                // Any other failure of the work keeps the grant, since it may have had its effect.
                if (!workBegan || failure instanceof NoEffect) report("release", "released");
                throw failure;
            } finally {
                workEnded.countDown();
            }
        }

        void startRenewing(long leaseSeconds) {
            Thread renewer = new Thread(() -> keepRenewing(leaseSeconds), "idemtoken-renew");
            renewer.setDaemon(true);
            renewer.start();
        }

        void keepRenewing(long leaseSeconds) {
            // Two renewals in a row can fail before the lease lapses.
            long intervalMs = leaseSeconds * 1000 / 3;
            ObjectNode body = holder.deepCopy().put("lease_seconds", leaseSeconds);
            try {
                while (!workEnded.await(intervalMs, TimeUnit.MILLISECONDS)) {
                    try {
                        post(claimPath, body, this::isGranted, Math.min(intervalMs, TIMEOUT_MS));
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
                String text = results.writeValueAsString(result);
                Object replayed = results.readValue(text, resultType);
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
            else if (!isLost) log("the work has not committed a call of idemtoken.complete");
        }

        void report(String verb, String state) { briefly(() -> keepReporting(verb, state), CALLER_WAITS_MS); }

        void keepReporting(String verb, String state) {
            long givesUpAt = System.nanoTime() + TimeUnit.SECONDS.toNanos(KEEP_TRYING_SECONDS);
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
                    if (System.nanoTime() - givesUpAt > 0) {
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
    private static void briefly(Runnable task, long waitMs) {
        CompletableFuture<Void> report = CompletableFuture.runAsync(task, job -> {
                    Thread reporter = new Thread(job, "idemtoken-report");
                    reporter.setDaemon(false);
                    reporter.start();
                })
                .exceptionally(failure -> null);
        REPORTS.add(report);
        report.thenRun(() -> REPORTS.remove(report)).completeOnTimeout(null, waitMs, TimeUnit.MILLISECONDS).join();
    }

    private static ObjectNode owner(String scope, String subject) {
        return JSON.createObjectNode().put("scope", scope).put("subject", subject);
    }

    private JsonNode call(String path, ObjectNode body, Predicate<JsonNode> isExpected) {
        long waitMs = body.path("wait_ms").asLong();
        long endsAt = nowMs() + deadline.toMillis() + waitMs;
        for (int number = 1; ; number++) {
            long leftMs = Math.max(endsAt - nowMs(), 1);
            long pauseMs = 200L * ((1 << number) - 1);
            // A later try must end with an answer, and not with the deadline.
            if (waitMs > 0 && number > 1) body.put("wait_ms", Math.min(waitMs, leftMs / 2));
            try {
                return post(path, body, isExpected, Math.min(TIMEOUT_MS + waitMs, leftMs));
            } catch (Unavailable unavailable) {
                if (number >= TRIES || nowMs() + pauseMs >= endsAt) throw unavailable;
            }
            pause(pauseMs);
        }
    }

    private static long nowMs() { return TimeUnit.NANOSECONDS.toMillis(System.nanoTime()); }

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
    private boolean isAlike(Object result, Object replayed) throws IOException {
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
        boolean isSameJson = JSON.readTree(results.writeValueAsString(result)).equals(JSON.readTree(results.writeValueAsString(replayed)));
        // Jackson writes NaN as a string. Where no class is declared, it also comes back as one.
        JsonNode before = results.valueToTree(result), after = results.valueToTree(replayed);
        boolean hasSameNumbers = before.equals((one, other) -> Boolean.compare(one.isNumber(), other.isNumber()), after);
        return isSameKind && isSameJson && hasSameNumbers;
    }

    /** What a request may bring in but a reply must not show, such as a card number, is a part of its fingerprint. */
    private static final class ShowingWriteOnly extends AnnotationIntrospectorPair {
        ShowingWriteOnly(AnnotationIntrospector usual) { super(usual, AnnotationIntrospector.nopInstance()); }

        @Override
        public JsonProperty.Access findPropertyAccess(Annotated member) { return JsonProperty.Access.AUTO; }

        @Override
        public JsonIgnoreProperties.Value findPropertyIgnoralByName(MapperConfig<?> config, Annotated member) {
            JsonIgnoreProperties.Value ignored = super.findPropertyIgnoralByName(config, member);
            return ignored != null && ignored.getAllowSetters() ? JsonIgnoreProperties.Value.empty() : ignored;
        }

        @Override
        public boolean hasIgnoreMarker(AnnotatedMember member) {
            String setter = member.getName().replaceFirst("^(get|is)", "set");
            boolean canBeSet = member instanceof AnnotatedMethod
                    && Arrays.stream(member.getDeclaringClass().getMethods()).anyMatch(method -> method.getName().equals(setter));
            return !canBeSet && super.hasIgnoreMarker(member);
        }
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
