package idemtoken;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.deser.BuilderBasedDeserializer;
import com.fasterxml.jackson.databind.deser.DeserializationProblemHandler;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.ser.impl.FailingSerializer;
import idemtoken.Idemtoken.Outcome;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.Set;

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

    @SuppressWarnings("deprecation") // A finished mapper has no other way to change a MapperFeature.
    Results(ObjectMapper usual) {
        mapper = usual.copy()
                .registerModule(EXACT_NUMBERS)
                .registerModule(new SimpleModule(Results.class.getName())
                        // In its first order, a set can be compared item by item.
                        .addAbstractTypeMapping(Set.class, LinkedHashSet.class)
                        .addSerializer(Iterator.class, new FailingSerializer("writing an Iterator would use it up")))
                // A second getter for a list would add its items again.
                .disable(MapperFeature.USE_GETTERS_AS_SETTERS)
                // Another program may have stored the result. A type that would lose a part of it must fail to read it.
                .disable(DeserializationFeature.ACCEPT_FLOAT_AS_INT)
                .enable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                .addHandler(new SkipDerivedProperties());
    }

    /** Null if a duplicate would get the result back changed. */
    String storedForm(Object result, JavaType type) {
        if (result == null) return NOTHING.toString();
        try {
            // Getters, setters and annotations can each change a value, and its classes do not show that.
            byte[] json = mapper.writerFor(type).writeValueAsBytes(result);
            return new Comparison().isSame(result, mapper.readValue(json, type)) ? new String(json, StandardCharsets.UTF_8) : null;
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

    private Set<String> writtenNames(Class<?> type) throws IOException {
        Set<String> names = new HashSet<>();
        mapper.getSerializerProviderInstance().findValueSerializer(type).properties().forEachRemaining(property -> names.add(property.getName()));
        return names;
    }

    /** A derived getter, such as getTotal(), is written but has no field to be read into. */
    private final class SkipDerivedProperties extends DeserializationProblemHandler {
        @Override
        public boolean handleUnknownProperty(DeserializationContext context, JsonParser parser, JsonDeserializer<?> reader, Object bean, String name)
                throws IOException {
            // A builder is nested in the class that it builds.
            Class<?> type = reader.handledType();
            if (reader instanceof BuilderBasedDeserializer && type.isMemberClass()) type = type.getEnclosingClass();
            return parser.skipChildren().hasToken(JsonToken.VALUE_NULL) || writtenNames(type).contains(name);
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
