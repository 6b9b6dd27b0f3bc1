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
final class WorkChecks {
    private static final List<Class<?>> DEFERRED = Arrays.asList(Future.class, CompletionStage.class, Flow.Publisher.class,
            BaseStream.class, Runnable.class, Callable.class, Supplier.class, optionalClass("org.reactivestreams.Publisher"));
    private static final Class<?> SPRING_TRANSACTIONS = optionalClass("org.springframework.transaction.support.TransactionSynchronizationManager");

    /** Reactor and Spring are known by name, so that this package does not need them. */
    private static Class<?> optionalClass(String name) {
        try {
            return Class.forName(name);
        } catch (ClassNotFoundException absent) {
            return null;
        }
    }

    static void refuseDeferred(Class<?> type) {
        if (DEFERRED.stream().anyMatch(kind -> kind != null && kind.isAssignableFrom(type))) {
            throw new IllegalArgumentException("the work returns a " + type.getName() + ", so it may not be done yet: wait for it inside the work");
        }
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
        try {
            if (SPRING_TRANSACTIONS != null && (Boolean) SPRING_TRANSACTIONS.getMethod("isActualTransactionActive").invoke(null)) {
                throw new IllegalStateException("once is inside a Spring transaction; start the transaction inside the work");
            }
        } catch (ReflectiveOperationException unknownSpring) {
            throw new IllegalStateException(unknownSpring);
        }
    }
}
