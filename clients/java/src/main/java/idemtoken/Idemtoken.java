package idemtoken;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;

/**
 * Runs work once, through idemtoken.
 *
 * <pre>
 * var idem = new Idemtoken("http://127.0.0.1:8080", null);
 * var operation = Operation.token("checkout", userId, token).waitMs(5000);
 * Order order = idem.once(operation, Order.class, grant -> placeOrder()).result();
 * </pre>
 */
public final class Idemtoken {
    private static final String NEEDS_FIND = "Pass find to look for the order. recoverAfterSeconds needs a find, and is not sent without one.";

    /**
     * Throw this from work that failed and changed nothing: only then may another attempt run. It frees only the key of
     * the innermost {@code once} that it passes through.
     */
    public static class NoEffect extends RuntimeException {
        /** Puts the starts of steps, and the errors that end them, in order. A program may throw one error many times. */
        static final AtomicLong TICKS = new AtomicLong();
        private transient volatile long leftAStepAt;

        public NoEffect(String message) { super(message); }

        boolean isOfStepFrom(long beganAt) { return leftAStepAt < beganAt; }
    }

    /** The work must not run. {@code code} says why. The times are null where the reply has none. */
    public static final class Refused extends RuntimeException {
        public final int status;
        public final String code;
        /** "void" for a token whose use the store may have lost, and "forgotten" for such a key. Otherwise null. */
        public final String reason;
        public final Instant grantedAt;
        public final Instant leaseExpiresAt;
        private final transient JsonNode result;

        Refused(JsonNode problem) {
            super(problem.path("detail").asText());
            status = problem.path("status").asInt();
            code = problem.path("code").asText();
            reason = problem.path("reason").textValue();
            grantedAt = time(problem.path("granted_at"));
            leaseExpiresAt = time(problem.path("lease_expires_at"));
            result = problem.get("result");
        }

        private Refused(Refused refused, String advice) {
            super(refused.getMessage() + " " + advice);
            status = refused.status;
            code = refused.code;
            reason = refused.reason;
            grantedAt = refused.grantedAt;
            leaseExpiresAt = refused.leaseExpiresAt;
            result = refused.result;
        }

        private boolean isForgotten() { return code.equals("key_forgotten") || "forgotten".equals(reason); }

        private static Instant time(JsonNode text) { return text.isTextual() ? Instant.parse(text.asText()) : null; }
    }

    /** The service could not decide, and this call did not run the work. Answer 503, and log the message. */
    public static final class Unavailable extends RuntimeException {
        Unavailable(String message, Throwable cause) { super(message, cause); }
    }

    /** The work ran, but it no longer held the grant, so another attempt may have run it too. */
    public static final class GrantLost extends RuntimeException {
        public final transient Object result;

        private GrantLost(String message, Object result) {
            super(message);
            this.result = result;
        }
    }

    /** The work is done, but its result was not kept, and {@code find} has none. */
    public static final class ResultNotKept extends RuntimeException {
        private ResultNotKept() { super("the work is done, but its result was not kept; pass find, or look in your own table"); }
    }

    /**
     * @param reason "forgotten" if the store may have lost the record of this key, and otherwise null
     * @param handle null except on PostgreSQL
     */
    public record Grant(long fence, boolean takeover, String reason, String handle) {}

    /**
     * @param recorded false while the service has not confirmed the completion
     * @param resultKept false if duplicates get the result only from {@code find}
     */
    public record Outcome<T>(T result, boolean replayed, boolean recorded, boolean resultKept) {
        /** Throws {@link ResultNotKept} for a duplicate that has no result. One that needs none can go on. */
        public T result() {
            if (result == null && replayed && !resultKept) throw new ResultNotKept();
            return result;
        }
    }

    /** What the service has. It is never a grant, and the state "unknown" is not final. Absent parts are null. */
    public record Status(String state, String attempt, long fence, boolean takeover, JsonNode result) {}

    public record Operation(ObjectNode fields) {
        public static Operation token(String scope, String subject, String token) {
            // A form can come back without its token, and then needs a new one.
            return new Operation(owner(scope, subject).put("token", token == null ? "" : token));
        }

        public static Operation key(String scope, String subject, String key) {
            return new Operation(owner(scope, subject).put("key", whole("key", key)));
        }

        /** It is turned into JSON when the operation is sent, by that client's mapper. */
        public Operation fingerprint(Object request) { return new Operation(fields.deepCopy().putPOJO("fingerprint", request)); }

        /** For a key: a time no later than the first try, such as when the cart was made. */
        public Operation firstSentAt(Instant time) { return with("first_sent_at", time.toString()); }

        public Operation waitMs(int millis) { return with("wait_ms", millis); }

        public Operation leaseSeconds(int seconds) { return with("lease_seconds", seconds); }

        /**
         * For a key: the longest that the work can take. If the store may have lost the key's record, then that long after
         * the loss the work runs, unless {@code find} has its result. It needs {@code find}, and sets no lease.
         */
        public Operation recoverAfterSeconds(int seconds) { return with("recover_after_seconds", seconds); }

        /** False lets the lease lapse even though the work still runs. */
        public Operation renew(boolean renew) { return with("renew", renew); }

        /** The work passes the grant's handle to {@code idemtoken.complete} in its own PostgreSQL transaction. */
        public Operation completesInTransaction() { return with("completes_in_transaction", true); }

        private Operation with(String name, Object value) {
            return new Operation(fields.deepCopy().set(name, Results.JSON.valueToTree(value)));
        }
    }

    private final Service service;
    private final Results results;
    private final Fingerprints fingerprints;

    /** {@code apiKey} is null where the service has none. */
    public Idemtoken(String url, String apiKey) { this(new Service(url, apiKey, Duration.ofSeconds(10)), Results.JSON); }

    /** A client with this limit on all the tries of one call together. {@code waitMs} is added to it. */
    public Idemtoken withDeadline(Duration limit) { return new Idemtoken(service.withDeadline(limit), results.mapper()); }

    /** A client that writes results and fingerprints with your mapper, such as Spring's. */
    public Idemtoken withMapper(ObjectMapper mapper) { return new Idemtoken(service, mapper); }

    private Idemtoken(Service service, ObjectMapper mapper) {
        this.service = service;
        results = new Results(mapper);
        fingerprints = new Fingerprints(mapper);
    }

    public String issue(String scope, String subject) { return issue(scope, subject, null, null); }

    /** A null leaves that limit to the service. */
    public String issue(String scope, String subject, Integer ttlSeconds, Integer maxLive) {
        ObjectNode body = owner(scope, subject).put("ttl_seconds", ttlSeconds).put("max_live", maxLive);
        return service.call("/tokens", body, reply -> reply.path("token").isTextual()).path("token").asText();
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
    public void flush() { Hold.flush(); }

    private JsonNode ask(String verb, Operation operation, Predicate<JsonNode> isExpected) {
        ObjectNode body = operation.fields.deepCopy().retain("scope", "subject", "token", "key", "first_sent_at");
        return service.call((body.has("key") ? "/keys/" : "/tokens/") + verb, body, isExpected);
    }

    /** Runs {@code work} and keeps its result as JSON, or returns the first run's result. */
    public <T> Outcome<T> once(Operation operation, Class<T> resultType, Function<Grant, T> work) {
        return once(operation, resultType, work, null);
    }

    /** For a generic result: pass {@code new TypeReference<List<Line>>() {}}. */
    public <T> Outcome<T> once(Operation operation, TypeReference<T> resultType, Function<Grant, T> work) {
        return once(operation, resultType, work, null);
    }

    /** A {@code find} of which every value but null is an earlier run's result, whatever it looks like. */
    public static <T> Supplier<T> foundUnlessNull(Supplier<T> find) { return new Finding.VouchedFor<>(find); }

    /**
     * {@code find} returns an earlier run's result from your own table: an id, true, or a row with an id. If there is none,
     * it returns null, false or an empty collection. Anything else throws, unless it comes through {@link #foundUnlessNull}.
     */
    public <T> Outcome<T> once(Operation operation, Class<T> resultType, Function<Grant, T> work, Supplier<T> find) {
        return step(operation, results.mapper().constructType(resultType), work, find);
    }

    public <T> Outcome<T> once(Operation operation, TypeReference<T> resultType, Function<Grant, T> work, Supplier<T> find) {
        return step(operation, results.mapper().constructType(resultType.getType()), work, find);
    }

    private <T> Outcome<T> step(Operation operation, JavaType resultType, Function<Grant, T> work, Supplier<T> find) {
        try {
            return run(operation, resultType, work, find);
        } catch (NoEffect noEffect) {
            noEffect.leftAStepAt = NoEffect.TICKS.incrementAndGet();
            throw noEffect;
        }
    }

    private <T> Outcome<T> run(Operation operation, JavaType resultType, Function<Grant, T> work, Supplier<T> find) {
        Work.refuseDeferred(resultType.getRawClass());
        ObjectNode fields = fingerprints.writtenInto(operation.fields);
        boolean completesItself = fields.path("completes_in_transaction").asBoolean(false);
        if (!completesItself) Work.refuseOpenTransaction();
        Supplier<T> look = () -> Finding.look(find);

        Hold hold = new Hold(service, fields);
        Grant grant;
        try {
            grant = hold.claim(fields, find != null);
        } catch (Refused refused) {
            if (refused.isForgotten() && find == null) throw new Refused(refused, NEEDS_FIND);
            return answerRefusal(refused, resultType, look);
        }
        if ("forgotten".equals(grant.reason) && find == null) {
            hold.release();
            String detail = "The store may have forgotten this key, so the work may have been done. " + NEEDS_FIND;
            throw new Refused(Results.JSON.createObjectNode().put("status", 410).put("code", "key_forgotten").put("reason", "forgotten").put("detail", detail));
        }
        if (completesItself && grant.handle == null) {
            hold.release();
            throw new IllegalStateException("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
        }

        if (fields.has("lease_seconds") && fields.path("renew").asBoolean(true)) {
            hold.startRenewing(fields.path("lease_seconds").asLong());
        }
        T result = hold.findOrWork(look, () -> Work.refuseFailure(work.apply(grant)));
        hold.keep(results.storedForm(result, resultType));
        if (completesItself && hold.workBegan) {
            hold.askIfCompleted();
        } else {
            hold.complete();
        }
        if (hold.isLost && hold.workBegan) throw new GrantLost("the grant was lost while the work ran: " + hold, result);
        return new Outcome<>(result, !hold.workBegan, hold.isRecorded, hold.keptResult != null);
    }

    private <T> Outcome<T> answerRefusal(Refused refused, JavaType resultType, Supplier<T> look) {
        if (refused.code.equals("already_completed")) {
            return results.<T>replayOf(refused.result, resultType).orElseGet(() -> new Outcome<>(look.get(), true, true, false));
        }
        // After these, the work may have been done, and only the caller's own table knows.
        boolean isInDoubt = refused.code.equals("token_invalid") || refused.isForgotten();
        T found = isInDoubt ? look.get() : null;
        if (found == null) throw refused;
        return new Outcome<>(found, true, false, false);
    }

    private static ObjectNode owner(String scope, String subject) {
        return Results.JSON.createObjectNode().put("scope", scope).put("subject", whole("subject", subject));
    }

    private static String whole(String name, String id) {
        if (id != null && id.contains("\ufffd")) {
            throw new IllegalArgumentException("the " + name + " may have lost letters: it has the mark for text that could not be decoded");
        }
        return id;
    }
}
