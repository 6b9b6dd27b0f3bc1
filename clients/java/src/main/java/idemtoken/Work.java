package idemtoken;

import java.net.http.HttpResponse;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Flow;
import java.util.concurrent.Future;
import java.util.function.Supplier;
import java.util.stream.BaseStream;

/** What the caller's {@code work} means by what it returns, and where it may run. */
final class Work {
    private Work() {}

    static void refuseDeferred(Class<?> type) {
        List<Class<?>> deferred = List.of(
                Future.class, CompletionStage.class, Flow.Publisher.class, BaseStream.class, Runnable.class, Callable.class, Supplier.class);
        if (deferred.stream().anyMatch(kind -> kind.isAssignableFrom(type)) || isReactive(type)) {
            throw new IllegalArgumentException("the work returns a " + type.getName() + ", so it may not be done yet: wait for it inside the work");
        }
    }

    /** Reactor's Mono and Flux, known by name so that this package does not need them. */
    private static boolean isReactive(Class<?> type) {
        if (type == null) return false;
        return type.getName().equals("org.reactivestreams.Publisher")
                || isReactive(type.getSuperclass())
                || Arrays.stream(type.getInterfaces()).anyMatch(Work::isReactive);
    }

    /** Whatever the work returns is its success, for good. */
    static <T> T refuseFailure(T result) {
        if (result == null) return null;
        refuseDeferred(result.getClass());
        if (result instanceof Throwable error) throw new IllegalArgumentException("the work returned an error; throw it", error);
        Object status = result instanceof HttpResponse<?> response ? (Object) response.statusCode() : statusInSpring(result);
        if (status instanceof Integer code && code >= 400) {
            throw new IllegalArgumentException("the work returned a response with status " + code + "; throw on failure");
        }
        return result;
    }

    private static Object statusInSpring(Object result) {
        if (!result.getClass().getName().equals("org.springframework.http.ResponseEntity")) return null;
        try {
            Object status = result.getClass().getMethod("getStatusCode").invoke(result);
            return status.getClass().getMethod("value").invoke(status);
        } catch (ReflectiveOperationException unknownStatus) {
            return null;
        }
    }

    /** The completion would be recorded before that transaction commits, and would stay if it rolls back. */
    static void refuseOpenTransaction() {
        Object isOpen;
        try {
            String manager = "org.springframework.transaction.support.TransactionSynchronizationManager";
            isOpen = Class.forName(manager).getMethod("isActualTransactionActive").invoke(null);
        } catch (ReflectiveOperationException withoutSpring) {
            return;
        }
        if (Boolean.TRUE.equals(isOpen)) {
            throw new IllegalStateException("once is inside a Spring transaction; start the transaction inside the work");
        }
    }
}
