package idemtoken;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import idemtoken.Idemtoken.Refused;
import idemtoken.Idemtoken.Unavailable;
import java.io.IOException;
import java.net.ConnectException;
import java.net.URI;
import java.net.URISyntaxException;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Flow;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Predicate;

/** The HTTP calls, with their retries. */
record Service(String url, String apiKey, Duration deadline, HttpClient http) {
    static final long TIMEOUT_MS = 5000;
    private static final long FIRST_PAUSE_MS = 100;
    private static final long LONGEST_PAUSE_MS = 1000;

    static Service at(String pastedUrl, String pastedKey) {
        String url = pastedUrl.strip().replaceFirst("/+$", "");
        String apiKey = pastedKey == null ? "" : pastedKey.strip();
        String fault = faultIn(url);
        if (fault != null) throw new IllegalArgumentException("the URL of idemtoken " + fault);
        if (!apiKey.matches("[ -~]*")) throw new IllegalArgumentException("the API key must be one line of printable ASCII");
        return new Service(url, apiKey, Duration.ofSeconds(10), HttpClient.newHttpClient());
    }

    /** It never quotes the URL, which may hold a password. */
    private static String faultIn(String url) {
        if (!url.matches("(?is)https?://.*")) return "must start with http:// or https://";
        if (url.contains("@")) return "cannot have a user or a password; pass the API key by itself";
        if (url.matches("(?s).*[?#\\s].*")) return "cannot have a query, a fragment or a space";
        try {
            URI parts = new URI(url);
            if (parts.getHost() != null && parts.getPort() != 0 && parts.getPort() <= 65_535) return null;
        } catch (URISyntaxException quotesTheUrl) {
            // The cause below covers it.
        }
        return "has a bad host or port; in Java, a host cannot have an underscore";
    }

    Service withDeadline(Duration limit) { return new Service(url, apiKey, limit, http); }

    Service withHttpClient(HttpClient own) {
        if (own.followRedirects() != HttpClient.Redirect.NEVER) {
            throw new IllegalArgumentException("a redirect could take a call to another host; build the HttpClient with Redirect.NEVER");
        }
        return new Service(url, apiKey, deadline, own);
    }

    static long nowMs() { return TimeUnit.NANOSECONDS.toMillis(System.nanoTime()); }

    /** Repeats the call until its deadline or an interrupt. The cause is a ConnectException only if no try was sent. */
    JsonNode call(String path, ObjectNode body, Predicate<JsonNode> isExpected) {
        long waitMs = body.path("wait_ms").asLong();
        long endsAt = nowMs() + deadline.toMillis() + waitMs;
        // The last try may be cut short, and that must not hide what the service said before.
        Set<String> failures = new LinkedHashSet<>();
        Unavailable lastSent = null;
        for (long pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
            try {
                return post(path, body, isExpected, Math.min(TIMEOUT_MS + waitMs, endsAt - nowMs()));
            } catch (Unavailable failure) {
                failures.add(failure.getMessage());
                if (!(failure.getCause() instanceof ConnectException)) lastSent = failure;
                // Near the deadline a pause is shorter, so that another try fits.
                long resumesAt = nowMs() + Math.min(pauseMs, Math.max((endsAt - nowMs()) / 2, FIRST_PAUSE_MS));
                while (nowMs() < resumesAt && !Thread.currentThread().isInterrupted()) LockSupport.parkNanos((resumesAt - nowMs()) * 1_000_000);
                if (nowMs() >= endsAt || Thread.currentThread().isInterrupted()) {
                    throw new Unavailable(String.join("; then ", failures), (lastSent == null ? failure : lastSent).getCause());
                }
            }
            // A later try must end with an answer, and not with the deadline.
            if (waitMs > 0) body.put("wait_ms", Math.min(waitMs, Math.max(endsAt - nowMs(), 0) / 2));
        }
    }

    /** One try. A success must be the expected one, since a proxy can answer 200 too. */
    JsonNode post(String path, ObjectNode body, Predicate<JsonNode> isExpected, long timeoutMs) {
        int status;
        ObjectNode reply;
        try {
            HttpResponse<String> response = send(path, body, timeoutMs);
            status = response.statusCode();
            reply = response.body().stripLeading().startsWith("{")
                    ? Results.JSON.reader(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS).readValue(response.body(), ObjectNode.class)
                    : Results.JSON.createObjectNode();
        } catch (Exception error) {
            if (error instanceof InterruptedException) Thread.currentThread().interrupt();
            throw new Unavailable(path + ": " + error, error);
        }
        if ((status == 200 || status == 201) && isExpected.test(reply)) return reply;
        if (status == 413) throw new Refused(status, "too_large", null, "The body is over the limit.");
        boolean isFinal = status >= 400 && status < 500 && status != 408 && status != 429;
        if (isFinal && reply.path("code").isTextual()) throw new Refused(reply.put("status", status));
        if (status >= 300 && status < 400) throw new Unavailable(path + ": " + status + ", a redirect; give the client the URL that it leads to", null);
        if (!reply.hasNonNull("code")) throw new Unavailable(path + ": " + status + " with a reply that is not from idemtoken", null);
        String detail = reply.path("detail").isTextual() ? ": " + reply.path("detail").asText() : "";
        throw new Unavailable(path + ": " + status + " " + reply.path("code").asText() + detail, null);
    }

    private HttpResponse<String> send(String path, ObjectNode body, long timeoutMs) throws IOException, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(url + path))
                .version(HttpClient.Version.HTTP_1_1)
                .timeout(Duration.ofMillis(Math.max(timeoutMs, 1)))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofByteArray(Results.JSON.writeValueAsBytes(body)));
        if (!apiKey.isEmpty()) request.header("Authorization", "Bearer " + apiKey);
        long endsAt = nowMs() + timeoutMs;
        // Unlike send, sendAsync ends on the common pool, which the program's own tasks may be blocking.
        return http.send(request.build(), headers -> new TimedBody(HttpResponse.BodySubscribers.ofString(StandardCharsets.UTF_8), endsAt));
    }

    /** The request's own timeout ends when the headers arrive. This ends a stalled body, and closes its connection. */
    private record TimedBody(HttpResponse.BodySubscriber<String> text, long endsAt) implements HttpResponse.BodySubscriber<String> {
        @Override
        public void onSubscribe(Flow.Subscription subscription) {
            text.onSubscribe(subscription);
            getBody().orTimeout(endsAt - nowMs(), TimeUnit.MILLISECONDS).whenComplete((body, failure) -> { if (failure != null) subscription.cancel(); });
        }

        @Override public void onNext(List<ByteBuffer> part) { text.onNext(part); }
        @Override public void onError(Throwable error) { text.onError(error); }
        @Override public void onComplete() { text.onComplete(); }
        @Override public CompletableFuture<String> getBody() { return text.getBody().toCompletableFuture(); }
    }
}
