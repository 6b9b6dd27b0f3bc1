package idemtoken;

import com.fasterxml.jackson.databind.JsonNode;
import idemtoken.Idemtoken.Find;
import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.OptionalLong;
import java.util.UUID;
import java.util.regex.Pattern;

/** What the caller's {@code find} means by what it returns. */
final class Finding {
    /** A driver can give a count or a flag as text. */
    private static final Pattern NO_ID = Pattern.compile("(?i)\\s*(-[\\d.]+|[0.]*|f|false|null)\\s*");

    /** A {@code find} whose caller has said that all but null is an order. */
    interface VouchedFor<T, E extends Exception> extends Find<T, E> {}

    /** The result that it has found, or null. */
    static <T, E extends Exception> T look(Find<T, E> find, boolean mayHaveRun) throws E {
        T value = find == null ? null : find.find();
        if (value == null || find instanceof VouchedFor) return value;
        Object shown = contentOf(value);
        if (isNothing(shown)) return null;
        // Where no work can have run, asking for an id catches a find that always says yes.
        if (mayHaveRun || Boolean.TRUE.equals(shown) || isId(shown) || isId(idOf(shown))) return value;
        throw new IllegalStateException("find returned a " + value.getClass().getSimpleName() + " that shows no order. Return the order's id "
                + "or its row, or null if there is none. To say that all else is an order, pass Idemtoken.foundUnlessNull(find)");
    }

    private static Object contentOf(Object value) {
        if (value instanceof Optional<?> optional) return optional.orElse(null);
        return value instanceof JsonNode json ? Results.JSON.convertValue(json, Object.class) : value;
    }

    private static boolean isNothing(Object value) {
        return value == null
                || Boolean.FALSE.equals(value)
                || OptionalInt.empty().equals(value) || OptionalLong.empty().equals(value)
                || value instanceof Iterable<?> items && !items.iterator().hasNext()
                || value instanceof Map<?, ?> members && members.isEmpty()
                || value.getClass().isArray() && Array.getLength(value) == 0;
    }

    private static boolean isId(Object value) {
        if (value instanceof CharSequence text) return !NO_ID.matcher(text).matches();
        return value instanceof Number number && number.doubleValue() >= 1 || value instanceof UUID id && !id.equals(new UUID(0, 0));
    }

    /** A getter does not count: a reference to a missing row has one too. */
    private static Object idOf(Object row) {
        if (row instanceof Map<?, ?> members) {
            return members.entrySet().stream().filter(member -> "id".equalsIgnoreCase(String.valueOf(member.getKey())))
                    .findFirst().map(Map.Entry::getValue).orElse(null);
        }
        for (Field field : Fingerprints.STATE.get(row.getClass())) {
            try {
                if (field.getName().equals("id")) return field.get(row);
            } catch (IllegalAccessException hidden) {
                return null;
            }
        }
        return null;
    }
}
