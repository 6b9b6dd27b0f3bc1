import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.UUID;
import java.util.function.Function;

/**
 * Runs work once, through idemtoken. Copy this file into your backend; it needs Java 17 and Jackson.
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

    /** The work must not run. {@code code} says why. */
    public static final class Refused extends RuntimeException {
        public final String code;
        private final transient JsonNode result;

        private Refused(JsonNode problem) {
            super(problem.path("detail").asText());
            code = problem.path("code").asText();
            result = problem.get("result");
        }
    }

    /** The service gave no answer, and this call did not run the work. Answer 503. */
    public static final class Unavailable extends RuntimeException {
        private Unavailable(String message) { super(message); }
    }

    public record Grant(long fence, boolean takeover) {}

    public record Outcome<T>(T result, boolean replayed) {}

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

        private Operation with(String name, Object value) {
            return new Operation(fields.deepCopy().set(name, JSON.valueToTree(value)));
        }
    }

    private static final ObjectMapper JSON = new ObjectMapper().findAndRegisterModules();
    private static final System.Logger LOG = System.getLogger(Idemtoken.class.getName());
    private static final Duration TIMEOUT = Duration.ofSeconds(5);
    private static final int TRIES = 5;

    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final String url;
    private final String apiKey;

    /** {@code apiKey} is null where the service has none. */
    public Idemtoken(String url, String apiKey) {
        this.url = url;
        this.apiKey = apiKey;
    }

    public String issue(String scope, String subject) {
        return call("/tokens", owner(scope, subject), TRIES).path("token").asText();
    }

    /** Runs {@code work} and keeps its result as JSON, or returns the first run's result. */
    public <T> Outcome<T> once(Operation operation, Class<T> resultType, Function<Grant, T> work) {
        boolean isKey = operation.fields.has("key");
        String family = isKey ? "/keys" : "/tokens";
        // Made outside the retry loop: after a lost reply, the same attempt gets its grant back.
        ObjectNode claim = operation.fields.deepCopy().put("attempt", UUID.randomUUID().toString());
        ObjectNode holder = claim.deepCopy().retain("scope", "subject", "token", "key", "attempt");
        JsonNode grant;
        try {
            grant = call(family + (isKey ? "/claim" : "/consume"), claim, TRIES);
        } catch (Refused refused) {
            if (!refused.code.equals("already_completed")) throw refused;
            return new Outcome<>(JSON.convertValue(refused.result, resultType), true);
        } catch (Unavailable unavailable) {
            // The grant may have been made, and nobody will use it.
            try {
                call(family + "/release", holder, 1);
            } catch (Refused | Unavailable failure) {
                unavailable.addSuppressed(failure);
            }
            throw unavailable;
        }

        // Any other exception keeps the grant, since the work may have had its effect.
        T result;
        try {
            result = work.apply(new Grant(grant.path("fence").asLong(), grant.path("takeover").asBoolean()));
        } catch (NoEffect failure) {
            report(family + "/release", holder);
            throw failure;
        }
        report(family + "/complete", holder.putPOJO("result", result));
        return new Outcome<>(result, false);
    }

    private static ObjectNode owner(String scope, String subject) {
        return JSON.createObjectNode().put("scope", scope).put("subject", subject);
    }

    /** The work's own outcome stands, whether or not the service hears of it. */
    private void report(String path, ObjectNode body) {
        try {
            call(path, body, TRIES);
        } catch (Refused | Unavailable failure) {
            LOG.log(System.Logger.Level.WARNING, "idemtoken " + path + " failed; reconcile this operation", failure);
        }
    }

    private JsonNode call(String path, ObjectNode body, int tries) {
        var request = HttpRequest.newBuilder(URI.create(url + path))
                .timeout(TIMEOUT.plusMillis(body.path("wait_ms").asLong()))
                .header("Content-Type", "application/json");
        if (apiKey != null) request.header("Authorization", "Bearer " + apiKey);
        Object failure = null;
        for (int number = 0; number < tries; number++) {
            try {
                Thread.sleep(200L * ((1 << number) - 1));
                request.POST(HttpRequest.BodyPublishers.ofByteArray(JSON.writeValueAsBytes(body)));
                var response = http.send(request.build(), HttpResponse.BodyHandlers.ofByteArray());
                int status = response.statusCode();
                if (status == 200 || status == 201) return JSON.readTree(response.body());
                if (status < 500 && status != 408) throw new Refused(JSON.readTree(response.body()));
                failure = status;
            } catch (IOException error) {
                failure = error;
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
                throw new Unavailable(path + ": interrupted");
            }
        }
        throw new Unavailable(path + ": " + failure);
    }
}
