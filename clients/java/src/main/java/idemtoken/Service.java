package idemtoken;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import idemtoken.Idemtoken.Refused;
import idemtoken.Idemtoken.Unavailable;
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;

/** The HTTP calls, with their retries. */
final class Service {
    static final long TIMEOUT_MS = 5000;
    private static final int TRIES = 5;

    final Duration deadline;
    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    private final String url;
    private final String apiKey;

    Service(String url, String apiKey, Duration deadline) {
        this.deadline = deadline;
        this.url = url.strip().replaceFirst("/+$", "");
        this.apiKey = apiKey == null ? "" : apiKey.strip();
        String fault = faultIn(this.url);
        if (fault != null) throw new IllegalArgumentException("the URL of idemtoken " + fault);
        if (!this.apiKey.matches("[ -~]*")) {
            throw new IllegalArgumentException("the API key must be one line of printable ASCII");
        }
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

    Service withDeadline(Duration limit) { return new Service(url, apiKey, limit); }

    JsonNode call(String path, ObjectNode body, Predicate<JsonNode> isExpected) {
        long waitMs = body.path("wait_ms").asLong();
        long endsAt = nowMs() + deadline.toMillis() + waitMs;
        Unavailable firstFailure = null;
        for (int number = 1; ; number++) {
            long leftMs = Math.max(endsAt - nowMs(), 1);
            long pauseMs = 200L * ((1 << number) - 1);
            // A later try must end with an answer, and not with the deadline.
            if (waitMs > 0 && number > 1) body.put("wait_ms", Math.min(waitMs, leftMs / 2));
            try {
                return post(path, body, isExpected, Math.min(TIMEOUT_MS + waitMs, leftMs));
            } catch (Unavailable unavailable) {
                if (firstFailure == null) firstFailure = unavailable;
                if (number >= TRIES || nowMs() + pauseMs >= endsAt) throw withFirstFailure(unavailable, firstFailure);
            }
            try {
                pause(pauseMs);
            } catch (Unavailable interrupted) {
                throw withFirstFailure(interrupted, firstFailure);
            }
        }
    }

    /** The deadline or an interrupt can cut the last try short, and that must not hide what the service said. */
    private static Unavailable withFirstFailure(Unavailable last, Unavailable first) {
        if (last.getMessage().equals(first.getMessage())) return last;
        return new Unavailable(last.getMessage() + " (first try: " + first.getMessage() + ")", last.getCause());
    }

    private static long nowMs() { return TimeUnit.NANOSECONDS.toMillis(System.nanoTime()); }

    static void pause(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw new Unavailable("interrupted", interrupted);
        }
    }

    /** One try. A success must be the expected one, since a proxy can answer 200 too. */
    JsonNode post(String path, ObjectNode body, Predicate<JsonNode> isExpected, long timeoutMs) {
        int status;
        JsonNode reply;
        try {
            HttpResponse<String> response = send(path, body, timeoutMs);
            status = response.statusCode();
            reply = response.body().stripLeading().startsWith("{")
                    ? Results.exactly(response.body())
                    : Results.JSON.createObjectNode();
        } catch (IOException | ExecutionException | TimeoutException | InterruptedException error) {
            if (error instanceof InterruptedException) Thread.currentThread().interrupt();
            throw new Unavailable(path + ": " + error, error);
        }
        if ((status == 200 || status == 201) && isExpected.test(reply)) return reply;
        if (status == 413) {
            throw new Refused(Results.JSON.createObjectNode().put("status", status).put("code", "too_large").put("detail", "The body is over the limit."));
        }
        boolean isFinal = status >= 400 && status < 500 && status != 408 && status != 429;
        if (isFinal && reply.path("code").isTextual()) throw new Refused(((ObjectNode) reply).put("status", status));
        if (status >= 300 && status < 400) {
            throw new Unavailable(path + ": " + status + ", a redirect; give the client the URL that it leads to", null);
        }
        if (!reply.hasNonNull("code")) throw new Unavailable(path + ": " + status + " with a reply that is not from idemtoken", null);
        String detail = reply.path("detail").isTextual() ? ": " + reply.path("detail").asText() : "";
        throw new Unavailable(path + ": " + status + " " + reply.path("code").asText() + detail, null);
    }

    private HttpResponse<String> send(String path, ObjectNode body, long timeoutMs)
            throws IOException, ExecutionException, TimeoutException, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(url + path))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofByteArray(Results.JSON.writeValueAsBytes(body)));
        if (!apiKey.isEmpty()) request.header("Authorization", "Bearer " + apiKey);
        // The request's own timeout ends when the headers arrive, so it would not end a stalled body.
        var response = http.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString());
        try {
            return response.get(timeoutMs, TimeUnit.MILLISECONDS);
        } finally {
            response.cancel(true);
        }
    }
}
