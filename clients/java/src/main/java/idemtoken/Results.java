package idemtoken;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import idemtoken.Idemtoken.Outcome;
import java.io.IOException;
import java.io.StringWriter;
import java.io.Writer;
import java.lang.reflect.Field;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.ZonedDateTime;
import java.time.temporal.Temporal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.IntStream;

/** A result as it is stored. A duplicate gets an equal value, or no result at all. */
record Results(ObjectMapper mapper) {
    static final ObjectMapper JSON = JsonMapper.builder()
            .addModule(new Times())
            // Jackson's own module for times comes later, and so wins where there is one.
            .findAndAddModules()
            .addModule(new SimpleModule().addDeserializer(Number.class, new ExactNumber()))
            // The scale of 19.90 must survive.
            .nodeFactory(new JsonNodeFactory(true))
            // A derived getter, such as getTotal(), is written but has no field to be read into.
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .disable(MapperFeature.USE_GETTERS_AS_SETTERS)
            .disable(DeserializationFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
            .build();
    /** The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept". */
    private static final JsonNode NOTHING = JSON.createObjectNode().put("idemtoken", "nothing");

    /** Empty if a duplicate would get the result back changed. */
    Optional<String> storedForm(Object result, JavaType type) {
        if (result == null) return Optional.of(NOTHING.toString());
        try {
            Writer json = new Bounded();
            mapper.writeValue(json, result);
            String text = json.toString();
            Optional<Outcome<Object>> replay = replayOf(exactly(text), type);
            return replay.isPresent() && isAlike(result, replay.get().result()) ? Optional.of(text) : Optional.empty();
        } catch (Throwable anything) {
            // The work is done, so its result's own methods must not keep that from being recorded.
            return Optional.empty();
        }
    }

    /** Empty unless the type holds all that was stored, which another program may have written. */
    <T> Optional<Outcome<T>> replayOf(JsonNode stored, JavaType type) {
        if (NOTHING.equals(stored) || type.hasRawClass(Void.class)) return Optional.of(new Outcome<>(null, true, true, true));
        if (stored == null) return Optional.empty();
        try {
            T result = mapper.readValue(stored.toString(), type);
            boolean isWhole = result != null && holds(exactly(mapper.writeValueAsString(result)), stored);
            return isWhole ? Optional.of(new Outcome<>(result, true, true, true)) : Optional.empty();
        } catch (IOException error) {
            return Optional.empty();
        }
    }

    static JsonNode exactly(String json) throws IOException {
        return JSON.reader(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS).readTree(json);
    }

    /** Whether the JSON that a result writes has all of the JSON that it was read from. */
    private static boolean holds(JsonNode written, JsonNode stored) {
        if (stored.isNumber()) return written.isNumber() && written.decimalValue().compareTo(stored.decimalValue()) == 0;
        if (stored.isObject()) {
            List<String> names = new ArrayList<>();
            stored.fieldNames().forEachRemaining(names::add);
            return names.stream().allMatch(name -> holds(written.path(name), stored.get(name)));
        }
        if (stored.isArray()) {
            // A set may be written in another order.
            return written.size() == stored.size() && IntStream.range(0, stored.size()).allMatch(place ->
                    holds(written.path(place), stored.get(place))
                            || IntStream.range(0, written.size()).anyMatch(other -> holds(written.path(other), stored.get(place))));
        }
        // A time may be written in another form.
        return stored.isNull() || !written.isMissingNode();
    }

    /** False if a replay has other content or other classes, such as a Map where the result had a Line. */
    private static boolean isAlike(Object result, Object replayed) throws ReflectiveOperationException {
        if (result == null || replayed == null) return result == replayed;
        if (result instanceof Map<?, ?> first && replayed instanceof Map<?, ?> second) {
            return first.keySet().equals(second.keySet())
                    && isAlike(first.keySet().stream().map(first::get).toList(), first.keySet().stream().map(second::get).toList());
        }
        if (result instanceof Collection<?> first && replayed instanceof Collection<?> second) {
            return first.size() == second.size() && first instanceof Set == second instanceof Set && haveAlikeItems(first, second);
        }
        if (result instanceof Object[] first && replayed instanceof Object[] second) {
            return isAlike(Arrays.asList(first), Arrays.asList(second));
        }
        if (result instanceof Number && replayed instanceof Number) {
            return result.equals(replayed) || new BigDecimal(result.toString()).compareTo(new BigDecimal(replayed.toString())) == 0;
        }
        if (result.getClass() != replayed.getClass()) return false;
        if (result instanceof OffsetDateTime || result instanceof ZonedDateTime) {
            return Instant.from((Temporal) result).equals(Instant.from((Temporal) replayed));
        }
        boolean isValue = result.getClass().getName().startsWith("java.") || result.getClass().isArray() || result instanceof Enum || result instanceof JsonNode;
        if (isValue) return Objects.deepEquals(result, replayed);
        // An equals() of the caller's may compare only an id.
        for (Field field : Fingerprints.stateOf(result.getClass())) {
            field.setAccessible(true);
            if (!isAlike(field.get(result), field.get(replayed))) return false;
        }
        return true;
    }

    private static boolean haveAlikeItems(Collection<?> results, Collection<?> replayed) throws ReflectiveOperationException {
        List<Object> left = new LinkedList<>(replayed);
        for (Object item : results) {
            // Two sets need not be in the same order.
            int candidates = results instanceof Set ? left.size() : 1;
            int place = 0;
            while (place < candidates && !isAlike(item, left.get(place))) place++;
            if (place == candidates) return false;
            left.remove(place);
        }
        return true;
    }

    /** A result may have no end, or hold one part so many times that reading it would outlast the lease. */
    private static final class Bounded extends StringWriter {
        private static final int MOST_CHARACTERS = 32_000_000;

        @Override
        public void write(char[] text, int start, int length) {
            if (getBuffer().length() + length > MOST_CHARACTERS) throw new IllegalStateException("it is too large");
            super.write(text, start, length);
        }
    }

    /** For a number whose class is not declared, as in a Map: a Double if that is exact, or else a BigDecimal. */
    private static final class ExactNumber extends JsonDeserializer<Number> {
        @Override
        public Number deserialize(JsonParser parser, DeserializationContext context) throws IOException {
            if (parser.isExpectedNumberIntToken()) return parser.getNumberValue();
            BigDecimal exact = new BigDecimal(parser.getText());
            double rounded = exact.doubleValue();
            if (Double.isFinite(rounded) && BigDecimal.valueOf(rounded).equals(exact)) return rounded;
            return exact;
        }
    }
}
