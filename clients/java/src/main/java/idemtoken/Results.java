package idemtoken;

import com.fasterxml.jackson.annotation.JacksonAnnotation;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.deser.DeserializationProblemHandler;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import idemtoken.Idemtoken.Outcome;
import java.io.IOException;
import java.lang.reflect.Field;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.OffsetDateTime;
import java.time.ZonedDateTime;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.StreamSupport;

/** A result as it is stored. A duplicate gets an equal value, or no result at all. */
final class Results {
    private static final SimpleModule EXACT_NUMBERS = new SimpleModule(ExactNumber.class.getName()).addDeserializer(Number.class, new ExactNumber());
    static final ObjectMapper JSON = JsonMapper.builder()
            .addModule(new Times())
            // Jackson's own module for times comes later, and so wins where there is one.
            .findAndAddModules()
            .addModule(EXACT_NUMBERS)
            // The scale of 19.90 must survive.
            .nodeFactory(new JsonNodeFactory(true))
            .disable(MapperFeature.USE_GETTERS_AS_SETTERS)
            .disable(DeserializationFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
            .build();
    /** The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept". */
    private static final JsonNode NOTHING = JSON.createObjectNode().put("idemtoken", "nothing");

    final ObjectMapper mapper;
    private final Map<JavaType, Map<String, JavaType>> plainFieldsByType = new ConcurrentHashMap<>();

    Results(ObjectMapper usual) {
        mapper = usual.copy()
                .registerModule(EXACT_NUMBERS)
                // Another program may have stored the result. A type that would lose a part of it must fail to read it.
                .disable(DeserializationFeature.ACCEPT_FLOAT_AS_INT)
                .enable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                .addHandler(new SkipDerivedProperties());
    }

    /** Null if a duplicate would get the result back changed. */
    String storedForm(Object result, JavaType type) {
        if (result == null) return NOTHING.toString();
        try {
            return comesBack(result, type) ? new String(mapper.writerFor(type).writeValueAsBytes(result), StandardCharsets.UTF_8) : null;
        } catch (Throwable anything) {
            // The work is done, so its result's own methods must not keep that from being recorded.
            return null;
        }
    }

    /** Null if nothing was stored, or if the type cannot hold it. */
    <T> Outcome<T> replayOf(JsonNode stored, JavaType type) {
        if (NOTHING.equals(stored) || type.hasRawClass(Void.class)) return new Outcome<>(null, true, true, true);
        try {
            T result = stored == null ? null : mapper.readerFor(type).readValue(stored);
            return result == null ? null : new Outcome<>(result, true, true, true);
        } catch (IOException | RuntimeException error) {
            return null;
        }
    }

    /** Tells from its classes whether a result comes back from JSON. Only a part that they leave in doubt is read back. */
    private boolean comesBack(Object value, JavaType declared) throws IOException, IllegalAccessException {
        if (value == null || value instanceof String || value instanceof Boolean || declared.isTypeOrSubTypeOf(JsonNode.class)) return true;
        // NaN and the infinities are written as text.
        if (value instanceof Number number) return !declared.isJavaLangObject() || Double.isFinite(number.doubleValue());
        if (value instanceof Map<?, ?> map) {
            Class<?> keyClass = declared.getKeyType() == null || declared.getKeyType().isJavaLangObject() ? String.class : declared.getKeyType().getRawClass();
            return map.keySet().stream().allMatch(keyClass::isInstance) && itemsComeBack(map.values(), declared);
        }
        if (value instanceof Collection<?> items) return items instanceof Set == declared.isTypeOrSubTypeOf(Set.class) && itemsComeBack(items, declared);
        // Where no class is declared, anything else comes back as a Map or as text. Writing an Iterator would use it up.
        if (declared.isJavaLangObject() || value instanceof Iterator) return false;
        if (value instanceof Object[] items) return itemsComeBack(Arrays.asList(items), declared);
        List<Field> fields = Fingerprints.STATE.get(value.getClass());
        if (fields.isEmpty() || value instanceof Enum) return isEqual(value, readBack(value, declared));

        Map<String, JavaType> plainFields = declared.hasRawClass(value.getClass()) ? plainFieldsOf(value, declared) : Map.of();
        Object copy = fields.stream().allMatch(field -> plainFields.containsKey(field.getName())) ? null : readBack(value, declared);
        for (Field field : fields) {
            JavaType plainType = plainFields.get(field.getName());
            if (plainType != null ? !comesBack(field.get(value), plainType) : !isEqual(field.get(value), field.get(copy))) return false;
        }
        return copy == null || copy.getClass() == value.getClass();
    }

    private boolean itemsComeBack(Collection<?> items, JavaType container) throws IOException, IllegalAccessException {
        for (Object item : items) {
            if (!comesBack(item, container.isContainerType() ? container.getContentType() : container)) return false;
        }
        return true;
    }

    /** The types of the fields that Jackson both writes and reads, with no annotation that could change their values. */
    private Map<String, JavaType> plainFieldsOf(Object value, JavaType type) throws IOException {
        if (plainFieldsByType.containsKey(type)) return plainFieldsByType.get(type);
        // This throws if Jackson cannot make such an object.
        readBack(value, type);
        var bean = mapper.getDeserializationConfig().introspect(type);
        Set<String> names = writtenNames(type.getRawClass());
        var ignored = mapper.getDeserializationConfig().getDefaultPropertyIgnorals(type.getRawClass(), bean.getClassInfo());
        if (ignored != null) names.removeAll(ignored.findIgnoredForDeserialization());
        return plainFieldsByType.computeIfAbsent(type, same -> bean.findProperties().stream()
                .filter(property -> names.contains(property.getName()) && property.couldDeserialize())
                .filter(property -> StreamSupport.stream(property.getPrimaryMember().getAllAnnotations().annotations().spliterator(), false)
                        .allMatch(mark -> mark instanceof JsonProperty || !mark.annotationType().isAnnotationPresent(JacksonAnnotation.class)))
                .collect(Collectors.toMap(property -> property.getInternalName(), property -> property.getPrimaryType())));
    }

    private Set<String> writtenNames(Class<?> type) throws IOException {
        Set<String> names = new HashSet<>();
        mapper.getSerializerProviderInstance().findValueSerializer(type).properties().forEachRemaining(property -> names.add(property.getName()));
        return names;
    }

    private Object readBack(Object value, JavaType type) throws IOException {
        return mapper.readValue(mapper.writerFor(type).writeValueAsBytes(value), type);
    }

    /** A mapper may read a time in another zone. */
    private static boolean isEqual(Object first, Object second) {
        if (first instanceof OffsetDateTime time && second instanceof OffsetDateTime other) return time.isEqual(other);
        if (first instanceof ZonedDateTime time && second instanceof ZonedDateTime other) return time.isEqual(other);
        return Objects.deepEquals(first, second);
    }

    /** A derived getter, such as getTotal(), is written but has no field to be read into. */
    private final class SkipDerivedProperties extends DeserializationProblemHandler {
        @Override
        public boolean handleUnknownProperty(DeserializationContext context, JsonParser parser, JsonDeserializer<?> reader, Object bean, String name)
                throws IOException {
            return parser.skipChildren().hasToken(JsonToken.VALUE_NULL) || writtenNames(reader.handledType()).contains(name);
        }
    }

    /** For a number whose class is not declared, as in a Map: a Double if that is exact, or else a BigDecimal. */
    private static final class ExactNumber extends JsonDeserializer<Number> {
        @Override
        public Number deserialize(JsonParser parser, DeserializationContext context) throws IOException {
            if (parser.isExpectedNumberIntToken()) return parser.getNumberValue();
            BigDecimal exact = new BigDecimal(parser.getText());
            double rounded = exact.doubleValue();
            boolean isExact = Double.isFinite(rounded) && BigDecimal.valueOf(rounded).equals(exact);
            return isExact && !context.isEnabled(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS) ? (Number) rounded : exact;
        }
    }
}
