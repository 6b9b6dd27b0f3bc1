package idemtoken;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.util.RawValue;
import idemtoken.Idemtoken.Find;
import idemtoken.Idemtoken.Grant;
import idemtoken.Idemtoken.NoEffect;
import idemtoken.Idemtoken.Refused;
import idemtoken.Idemtoken.Unavailable;
import idemtoken.Idemtoken.Work;
import java.net.ConnectException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;

/** One attempt's grant, from its claim until it is settled. */
final class Hold {
    private static final System.Logger LOG = System.getLogger(Idemtoken.class.getName());
    /** How long the caller waits for a complete or a release to be recorded. After that it goes on in the background. */
    private static final long CALLER_WAITS_MS = 2000;
    private static final Duration KEEP_TRYING = Duration.ofSeconds(60);
    /** The service's default limit. It may hang up on a larger body before its 413 can be read. */
    private static final int LARGE_RESULT_BYTES = 1 << 20;

    private static final Set<CompletableFuture<Void>> REPORTS = ConcurrentHashMap.newKeySet();

    final Service service;
    final String family;
    final String claimPath;
    final ObjectNode holder;
    final CountDownLatch workEnded = new CountDownLatch(1);
    boolean workBegan;
    volatile String keptResult;
    volatile boolean isRecorded;
    volatile boolean isLost;

    Hold(Service service, ObjectNode fields) {
        this.service = service;
        family = fields.has("key") ? "/keys" : "/tokens";
        claimPath = fields.has("key") ? "/keys/claim" : "/tokens/consume";
        holder = fields.deepCopy().retain("scope", "subject", "token", "key");
        // The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
        holder.put("attempt", UUID.randomUUID().toString());
    }

    boolean isGranted(JsonNode reply) {
        return reply.path("state").asText().equals("granted") && reply.path("attempt").equals(holder.get("attempt"));
    }

    Grant claim(ObjectNode fields, boolean canFind) {
        ObjectNode body = fields.deepCopy().remove(List.of("renew", "completes_in_transaction")).setAll(holder);
        // Only a key can be recovered, and only find can tell whether its work was done.
        if (!canFind || !body.has("key")) body.remove("recover_after_seconds");
        if (Thread.currentThread().isInterrupted()) throw new Unavailable("interrupted", new InterruptedException());
        try {
            JsonNode reply = service.call(claimPath, body, this::isGranted);
            return new Grant(reply.path("fence").asLong(), reply.path("takeover").asBoolean(), reply.path("reason").textValue(),
                    reply.path("handle").textValue());
        } catch (Unavailable unavailable) {
            boolean wasSent = !(unavailable.getCause() instanceof ConnectException);
            if (wasSent) briefly(() -> undoClaim(body), Math.min(service.deadline().toMillis() / 10, CALLER_WAITS_MS));
            throw unavailable;
        }
    }

    /** The claim may still be on its way, and a bare release could overtake it. Once this attempt has released, it is refused. */
    private void undoClaim(ObjectNode claim) {
        try {
            service.withDeadline(Duration.ofMillis(CALLER_WAITS_MS)).call(claimPath, claim.without("wait_ms"), this::isGranted);
            report("release", false);
        } catch (Unavailable unavailable) {
            service.post(family + "/release", holder, reply -> true, CALLER_WAITS_MS);
        }
    }

    <T, E extends Exception, F extends Exception> T findOrWork(Grant grant, Find<T, F> find, Work<T, E> work) throws E, F {
        try {
            T found = Finding.look(find, grant.takeover());
            workBegan = found == null;
            return workBegan ? WorkChecks.refuseFailure(work.run(grant)) : found;
        } catch (Throwable failure) {
            // Any other failure of the work keeps the grant, since it may have had its effect.
            if (!workBegan || failure instanceof NoEffect noEffect && !noEffect.hasLeftOnce()) release();
            throw failure;
        } finally {
            workEnded.countDown();
        }
    }

    void startRenewing(long leaseSeconds) { start(() -> keepRenewing(leaseSeconds), "idemtoken-renew", true); }

    void keepRenewing(long leaseSeconds) {
        // Two renewals in a row can fail before the lease lapses.
        long intervalMs = leaseSeconds * 1000 / 3;
        ObjectNode body = holder.deepCopy().put("lease_seconds", leaseSeconds);
        try {
            while (!workEnded.await(intervalMs, TimeUnit.MILLISECONDS)) {
                try {
                    service.post(claimPath, body, this::isGranted, Math.min(intervalMs, Service.TIMEOUT_MS));
                } catch (Unavailable unavailable) {
                    // The next renewal may get through.
                }
            }
        } catch (Refused | InterruptedException end) {
            // A refusal is final, and complete will meet it too.
        }
    }

    void dropResult(String reason) {
        keptResult = null;
        log("duplicates get no result (" + reason + ")");
    }

    void log(String message) { LOG.log(System.Logger.Level.WARNING, "idemtoken: " + message + ": " + this); }

    /** It goes into logs, so it has no subject, token or key. */
    @Override
    public String toString() { return holder.deepCopy().retain("scope", "attempt").toString(); }

    void askIfCompleted() { briefly(this::readStatus, CALLER_WAITS_MS); }

    private void readStatus() {
        JsonNode status = service.post(family + "/status", holder.deepCopy().without("attempt"), reply -> reply.has("state"), CALLER_WAITS_MS);
        isLost = status.has("attempt") && !status.get("attempt").equals(holder.get("attempt"));
        isRecorded = status.path("state").asText().equals("completed");
        if (isRecorded) keptResult = status.has("result") ? status.get("result").toString() : null;
        else if (!isLost) log("the work has not committed a call of idemtoken.complete");
    }

    void complete() { report("complete", true); }

    void release() { report("release", true); }

    /** The first try is on the caller's thread, which is cheaper and keeps its trace. */
    private void report(String verb, boolean isFirstTry) {
        long callerLeavesAt = Service.nowMs() + CALLER_WAITS_MS;
        ObjectNode body = keptResult == null ? holder : holder.deepCopy().putRawValue("result", new RawValue(keptResult));
        Predicate<JsonNode> isExpected = reply -> reply.path("state").asText().equals(verb + "d");
        try {
            if (isFirstTry) service.post(family + "/" + verb, body, isExpected, CALLER_WAITS_MS);
            else service.withDeadline(KEEP_TRYING).call(family + "/" + verb, body, isExpected);
            isRecorded = true;
        } catch (Refused refused) {
            if (keptResult == null || !List.of("too_large", "invalid_request").contains(refused.code)) {
                isLost = refused.code.equals("not_holder");
                log(verb + " was refused (" + refused.code + "); reconcile this operation");
                return;
            }
            dropResult(refused.getMessage());
            report(verb, isFirstTry);
        } catch (Unavailable failure) {
            log(verb + " failed (" + failure.getMessage() + "); " + (isFirstTry ? "trying again" : "reconcile this operation"));
            if (!isFirstTry) return;
            if (keptResult != null && keptResult.getBytes(StandardCharsets.UTF_8).length > LARGE_RESULT_BYTES) dropResult("it is too large to send");
            briefly(() -> {
                report(verb, false);
                if (isRecorded) log(verb + " is now recorded");
            }, callerLeavesAt - Service.nowMs());
        }
    }

    static void flush() { REPORTS.forEach(CompletableFuture::join); }

    /** Waits a short while for the task, which an interrupt cannot stop. A program that ends normally waits for all of it. */
    private static void briefly(Runnable task, long waitMs) {
        var report = CompletableFuture.runAsync(task, job -> start(job, "idemtoken-report", false)).exceptionally(failure -> null);
        REPORTS.add(report);
        report.thenRun(() -> REPORTS.remove(report)).completeOnTimeout(null, waitMs, TimeUnit.MILLISECONDS).join();
    }

    private static void start(Runnable task, String name, boolean isDaemon) {
        Thread thread = new Thread(task, name);
        thread.setDaemon(isDaemon);
        thread.start();
    }
}
