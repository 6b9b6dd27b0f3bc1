package idemtoken;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.util.RawValue;
import idemtoken.Idemtoken.Grant;
import idemtoken.Idemtoken.NoEffect;
import idemtoken.Idemtoken.Refused;
import idemtoken.Idemtoken.Unavailable;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;

/** One attempt's grant, from its claim until it is settled. */
final class Hold {
    private static final System.Logger LOG = System.getLogger(Idemtoken.class.getName());
    /** How long the caller waits for a complete or a release to be recorded. After that it goes on in the background. */
    private static final long CALLER_WAITS_MS = 2000;
    private static final long KEEP_TRYING_SECONDS = 60;
    /** The service's default limit. It may hang up on a larger body before its 413 can be read. */
    private static final int LARGE_RESULT_BYTES = 1 << 20;

    private static final Set<CompletableFuture<Void>> REPORTS = ConcurrentHashMap.newKeySet();

    final Service service;
    final String family;
    final String claimPath;
    final ObjectNode holder;
    final CountDownLatch workEnded = new CountDownLatch(1);
    final long beganAt = NoEffect.TICKS.incrementAndGet();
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
        try {
            JsonNode reply = service.call(claimPath, body, this::isGranted);
            return new Grant(reply.path("fence").asLong(), reply.path("takeover").asBoolean(), reply.path("reason").textValue(),
                    reply.path("handle").textValue());
        } catch (Unavailable unavailable) {
            // The grant may have been made, and nobody will use it.
            briefly(() -> service.post(family + "/release", holder, reply -> true, CALLER_WAITS_MS), service.deadline.toMillis() / 10);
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
            if (!workBegan || failure instanceof NoEffect noEffect && noEffect.isOfStepFrom(beganAt)) release();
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
                    service.post(claimPath, body, this::isGranted, Math.min(intervalMs, Service.TIMEOUT_MS));
                } catch (Unavailable unavailable) {
                    // The next renewal may get through.
                }
            }
        } catch (Refused | InterruptedException end) {
            // A refusal is final, and complete will meet it too.
        }
    }

    void keep(Optional<String> result) {
        result.ifPresentOrElse(text -> keptResult = text, () -> dropResult("it does not come back from JSON unchanged; a generic one needs a TypeReference"));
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

    void complete() { report("complete", "completed"); }

    void release() { report("release", "released"); }

    private void report(String verb, String state) { briefly(() -> keepReporting(verb, state), CALLER_WAITS_MS); }

    void keepReporting(String verb, String state) {
        long givesUpAt = System.nanoTime() + TimeUnit.SECONDS.toNanos(KEEP_TRYING_SECONDS);
        int failures = 0;
        while (!isRecorded) {
            String result = keptResult;
            ObjectNode body = result == null ? holder : holder.deepCopy().putRawValue("result", new RawValue(result));
            try {
                service.post(family + "/" + verb, body, reply -> reply.path("state").asText().equals(state), Service.TIMEOUT_MS);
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
                Service.pause(Math.min(200L * failures, 1000));
            }
        }
        if (failures > 0) log(verb + " is now recorded");
    }

    static void flush() { REPORTS.forEach(CompletableFuture::join); }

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
}
