package idemtoken;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.net.http.HttpClient;
import java.time.Duration;
import java.time.Instant;
import java.util.function.Predicate;

/** Runs work once, through idemtoken. Make one and share it between threads. */
public final class Idemtoken {
    private static final String NEEDS_FIND = "Pass find to look for the order. recoverAfterSeconds needs a find, and is not sent without one.";

    /** What must run only once. {@code E} is inferred, so work that throws no checked exception needs no catch. */
    public interface Work<T, E extends Exception> {
        T run(Grant grant) throws E;
    }

    /** Returns an earlier run's result from your own table. If there is none: null, false, or an empty collection or Optional. */
    public interface Find<T, E extends Exception> {
        T find() throws E;
    }

    /**
     * Throw this from work that failed and changed nothing: only then may another attempt run. It frees only the key of
     * the innermost {@code once} that it passes through, which rethrows a copy of it.
     */
    public static class NoEffect extends RuntimeException implements Cloneable {
        /** Set only in a copy. The original is never marked, since it may be a shared constant. */
        private NoEffect original;

        public NoEffect(String message) { super(message); }

        public NoEffect(String message, Throwable cause) { super(message, cause); }

        /** A Throwable with no cause points to itself, so its copy points to the original. */
        @Override
        public Throwable getCause() { return super.getCause() == original ? null : super.getCause(); }

        /** A parallel stream rethrows a subclass as a new instance, with the thrown one as its cause. */
        boolean hasLeftOnce() {
            return original != null || getClass() != NoEffect.class && getClass().isInstance(getCause()) && ((NoEffect) getCause()).hasLeftOnce();
        }

        private NoEffect markedCopy() {
            try {
                NoEffect copy = (NoEffect) super.clone();
                copy.original = this;
                return copy;
            } catch (CloneNotSupportedException impossible) {
                throw new AssertionError(impossible);
            }
        }
    }

    /** The work must not run. {@code code} says why. The times are null where the reply has none. */
    public static final class Refused extends RuntimeException {
        public final int status;
        public final String code;
        /** "void" for a token whose use the store may have lost, and "forgotten" for such a key. Otherwise null. */
        public final String reason;
        public final Instant grantedAt;
        public final Instant leaseExpiresAt;
        private final transient ObjectNode problem;

        Refused(ObjectNode problem) {
            super(problem.path("detail").asText());
            status = problem.path("status").asInt();
            code = problem.path("code").asText();
            reason = problem.path("reason").textValue();
            grantedAt = time(problem.path("granted_at"));
            leaseExpiresAt = time(problem.path("lease_expires_at"));
            this.problem = problem;
        }

        Refused(int status, String code, String reason, String detail) {
            this(Results.JSON.createObjectNode().put("status", status).put("code", code).put("reason", reason).put("detail", detail));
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
    public Idemtoken(String url, String apiKey) { this(Service.at(url, apiKey), new Results(Results.JSON), new Fingerprints(Results.JSON)); }

    /** A client that repeats a call for this long after a 5xx or no reply. {@code waitMs} is added to it. */
    public Idemtoken withDeadline(Duration limit) { return new Idemtoken(service.withDeadline(limit), results, fingerprints); }

    /** A client that makes every call with yours, as for mutual TLS or tracing. Yours must not follow redirects. */
    public Idemtoken withHttpClient(HttpClient http) { return new Idemtoken(service.withHttpClient(http), results, fingerprints); }

    /** A client that writes results and fingerprints with your mapper, such as Spring's. */
    public Idemtoken withMapper(ObjectMapper mapper) { return new Idemtoken(service, new Results(mapper), new Fingerprints(mapper)); }

    private Idemtoken(Service service, Results results, Fingerprints fingerprints) {
        this.service = service;
        this.results = results;
        this.fingerprints = fingerprints;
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

    /** Waits for the completions and releases that are still being tried. Call it where the process may be frozen or ended. */
    public void flush() { Hold.flush(); }

    private JsonNode ask(String verb, Operation operation, Predicate<JsonNode> isExpected) {
        ObjectNode body = operation.fields.deepCopy().retain("scope", "subject", "token", "key", "first_sent_at");
        return service.call((body.has("key") ? "/keys/" : "/tokens/") + verb, body, isExpected);
    }

    /** Runs {@code work} and keeps its result as JSON, or returns the first run's result. */
    public <T, E extends Exception> Outcome<T> once(Operation operation, Class<T> resultType, Work<T, E> work) throws E {
        return once(operation, resultType, work, null);
    }

    /** For a generic result: pass {@code new TypeReference<List<Line>>() {}}. */
    public <T, E extends Exception> Outcome<T> once(Operation operation, TypeReference<T> resultType, Work<T, E> work) throws E {
        return once(operation, resultType, work, null);
    }

    /** A {@code find} of which every value but null is an earlier run's result, whatever it looks like. */
    public static <T, E extends Exception> Find<T, E> foundUnlessNull(Find<T, E> find) { return (Finding.VouchedFor<T, E>) find::find; }

    /** Calls {@code find} before the work, and wherever the service cannot give the first run's result. */
    public <T, E extends Exception, F extends Exception> Outcome<T> once(
            Operation operation, Class<T> resultType, Work<T, E> work, Find<T, F> find) throws E, F {
        return runAndMarkNoEffect(operation, results.mapper.constructType(resultType), work, find);
    }

    public <T, E extends Exception, F extends Exception> Outcome<T> once(
            Operation operation, TypeReference<T> resultType, Work<T, E> work, Find<T, F> find) throws E, F {
        return runAndMarkNoEffect(operation, results.mapper.constructType(resultType.getType()), work, find);
    }

    private <T, E extends Exception, F extends Exception> Outcome<T> runAndMarkNoEffect(
            Operation operation, JavaType resultType, Work<T, E> work, Find<T, F> find) throws E, F {
        try {
            return run(operation, resultType, work, find);
        } catch (NoEffect noEffect) {
            throw noEffect.hasLeftOnce() ? noEffect : noEffect.markedCopy();
        }
    }

    private <T, E extends Exception, F extends Exception> Outcome<T> run(
            Operation operation, JavaType resultType, Work<T, E> work, Find<T, F> find) throws E, F {
        WorkChecks.refuseDeferred(resultType.getRawClass());
        ObjectNode fields = fingerprints.writtenInto(operation.fields);
        boolean completesItself = fields.path("completes_in_transaction").asBoolean(false);
        if (!completesItself) WorkChecks.refuseOpenTransaction();

        Hold hold = new Hold(service, fields);
        Grant grant;
        try {
            grant = hold.claim(fields, find != null);
        } catch (Refused refused) {
            return answerRefusal(refused, resultType, find);
        }
        if ("forgotten".equals(grant.reason) && find == null) {
            hold.release();
            throw new Refused(410, "key_forgotten", "forgotten", "The store may have forgotten this key, so the work may have been done. " + NEEDS_FIND);
        }
        if (completesItself && grant.handle == null) {
            hold.release();
            throw new IllegalStateException("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL");
        }

        if (fields.has("lease_seconds") && fields.path("renew").asBoolean(true)) {
            hold.startRenewing(fields.path("lease_seconds").asLong());
        }
        T result = hold.findOrWork(grant, find, work);
        hold.keptResult = results.storedForm(result, resultType);
        if (hold.keptResult == null) hold.dropResult("it would not come back from JSON unchanged; a generic one needs a TypeReference");
        if (completesItself && hold.workBegan) {
            hold.askIfCompleted();
        } else {
            hold.complete();
        }
        if (hold.isLost && hold.workBegan) throw new GrantLost("the grant was lost while the work ran: " + hold, result);
        return new Outcome<>(result, !hold.workBegan, hold.isRecorded, hold.keptResult != null);
    }

    private <T, F extends Exception> Outcome<T> answerRefusal(Refused refused, JavaType resultType, Find<T, F> find) throws F {
        if (refused.code.equals("already_completed")) {
            Outcome<T> replay = results.replayOf(refused.problem.get("result"), resultType);
            return replay != null ? replay : new Outcome<>(Finding.look(find, true), true, true, false);
        }
        if (refused.isForgotten() && find == null) throw new Refused(refused.problem.put("detail", refused.getMessage() + " " + NEEDS_FIND));
        // After these, the work may have been done, and only the caller's own table knows.
        boolean isInDoubt = refused.code.equals("token_invalid") || refused.isForgotten();
        T found = isInDoubt ? Finding.look(find, true) : null;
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
