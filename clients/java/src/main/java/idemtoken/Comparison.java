package idemtoken;

import com.fasterxml.jackson.databind.JsonNode;
import java.lang.reflect.Field;
import java.math.BigDecimal;
import java.time.OffsetDateTime;
import java.time.ZonedDateTime;
import java.util.Arrays;
import java.util.Collection;
import java.util.IdentityHashMap;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

/** One pass over a result and its copy from JSON. It goes by fields, since an entity's equals may look only at the id. */
final class Comparison {
    /** A back reference leads to an object again. */
    private final Map<Object, Object> copies = new IdentityHashMap<>();

    boolean isSame(Object value, Object copy) throws IllegalAccessException {
        if (value == null || copy == null) return value == copy;
        if (value instanceof String || value instanceof Enum) return value.equals(copy);
        if (value instanceof JsonNode) return copy instanceof JsonNode;
        // Where no class is declared, a Long can come back as an Integer.
        if (value instanceof Number && copy instanceof Number) {
            return value.equals(copy) || new BigDecimal(value.toString()).compareTo(new BigDecimal(copy.toString())) == 0;
        }
        // A mapper may read a time in another zone.
        if (value instanceof OffsetDateTime time && copy instanceof OffsetDateTime other) return time.isEqual(other);
        if (value instanceof ZonedDateTime time && copy instanceof ZonedDateTime other) return time.isEqual(other);
        if (value instanceof Map<?, ?> map && copy instanceof Map<?, ?> other) return hasSameEntries(map, other);
        // The copy has lost the order, or is no set.
        if (value instanceof Set && !(copy instanceof LinkedHashSet)) return value.equals(copy);
        if (value instanceof Collection<?> items && copy instanceof Collection<?> others) return hasSameItems(items, others);
        if (value instanceof Object[] items && copy instanceof Object[] others) return hasSameItems(Arrays.asList(items), Arrays.asList(others));
        return hasSameFields(value, copy);
    }

    private boolean hasSameEntries(Map<?, ?> map, Map<?, ?> copy) throws IllegalAccessException {
        for (var entry : map.entrySet()) {
            if (!copy.containsKey(entry.getKey()) || !isSame(entry.getValue(), copy.get(entry.getKey()))) return false;
        }
        return map.size() == copy.size();
    }

    private boolean hasSameItems(Collection<?> items, Collection<?> copy) throws IllegalAccessException {
        Iterator<?> others = copy.iterator();
        for (Object item : items) {
            if (!others.hasNext() || !isSame(item, others.next())) return false;
        }
        return !others.hasNext();
    }

    private boolean hasSameFields(Object value, Object copy) throws IllegalAccessException {
        if (value.getClass() != copy.getClass()) return false;
        List<Field> fields = Fingerprints.STATE.get(value.getClass());
        if (fields.isEmpty()) return Objects.deepEquals(value, copy);
        if (copies.put(value, copy) == copy) return true;
        for (Field field : fields) {
            if (!isSame(field.get(value), field.get(copy))) return false;
        }
        return true;
    }
}
