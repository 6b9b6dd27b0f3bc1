package idemtoken;

import com.fasterxml.jackson.annotation.JsonAutoDetect;
import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.AnnotationIntrospector;
import com.fasterxml.jackson.databind.BeanDescription;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationConfig;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.cfg.MapperConfig;
import com.fasterxml.jackson.databind.introspect.Annotated;
import com.fasterxml.jackson.databind.introspect.AnnotatedMember;
import com.fasterxml.jackson.databind.introspect.AnnotatedMethod;
import com.fasterxml.jackson.databind.introspect.AnnotationIntrospectorPair;
import com.fasterxml.jackson.databind.introspect.BeanPropertyDefinition;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.node.POJONode;
import com.fasterxml.jackson.databind.ser.BeanPropertyWriter;
import com.fasterxml.jackson.databind.ser.BeanSerializerModifier;
import com.fasterxml.jackson.databind.type.CollectionType;
import com.fasterxml.jackson.databind.util.RawValue;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** A request as JSON. Equal requests get one form, and different ones never get the same by losing a part. */
final class Fingerprints {
    private final ObjectMapper mapper;

    Fingerprints(ObjectMapper usual) {
        mapper = usual.copy()
                .setVisibility(PropertyAccessor.FIELD, JsonAutoDetect.Visibility.ANY)
                .setAnnotationIntrospector(new ShowingWriteOnly(usual.getSerializationConfig().getAnnotationIntrospector()))
                .registerModule(new SimpleModule(Fingerprints.class.getName()).setSerializerModifier(new WholeAndSorted()));
    }

    ObjectNode writtenInto(ObjectNode fields) {
        if (!(fields.get("fingerprint") instanceof POJONode request)) return fields;
        try {
            return fields.deepCopy().putRawValue("fingerprint", new RawValue(new String(mapper.writeValueAsBytes(request.getPojo()), StandardCharsets.UTF_8)));
        } catch (IOException error) {
            throw new IllegalArgumentException("the fingerprint has no whole JSON form", error);
        }
    }

    /** The fields that hold an object's state, made readable where that is allowed. */
    static final ClassValue<List<Field>> STATE = new ClassValue<>() {
        @Override
        protected List<Field> computeValue(Class<?> type) {
            if (type.getSuperclass() == null || type.getName().startsWith("java.")) return List.of();
            var own = Arrays.stream(type.getDeclaredFields()).filter(field -> !Modifier.isStatic(field.getModifiers()) && !field.isSynthetic());
            return Stream.concat(get(type.getSuperclass()).stream(), own).peek(Field::trySetAccessible).toList();
        }
    };

    private final class WholeAndSorted extends BeanSerializerModifier {
        @Override
        public List<BeanPropertyWriter> changeProperties(SerializationConfig config, BeanDescription bean, List<BeanPropertyWriter> writers) {
            Set<String> written = writers.stream().map(BeanPropertyWriter::getName).collect(Collectors.toSet());
            var ignored = config.getDefaultPropertyIgnorals(bean.getBeanClass(), bean.getClassInfo());
            if (ignored != null) written.removeAll(ignored.findIgnoredForSerialization());
            Set<String> shown = bean.findProperties().stream()
                    .filter(property -> written.contains(property.getName()))
                    .map(BeanPropertyDefinition::getInternalName)
                    .collect(Collectors.toSet());
            for (Field field : STATE.get(bean.getBeanClass())) {
                if (!shown.contains(field.getName())) {
                    throw new IllegalArgumentException("JSON would lose " + field + "; pass a Map with all that counts");
                }
            }
            return writers;
        }

        @Override
        public JsonSerializer<?> modifyCollectionSerializer(SerializationConfig config, CollectionType type, BeanDescription bean, JsonSerializer<?> usual) {
            return new SetsInOrder();
        }
    }

    /** A field that is declared as a Collection can hold a Set too, so this writes them all. */
    private final class SetsInOrder extends JsonSerializer<Collection<?>> {
        @Override
        public void serialize(Collection<?> collection, JsonGenerator json, SerializerProvider provider) throws IOException {
            json.writeStartArray();
            for (Object item : collection instanceof Set ? inOrder(collection) : collection) provider.defaultSerializeValue(item, json);
            json.writeEndArray();
        }

        /** The order is a part of stored fingerprints, so it must not change. */
        private List<Object> inOrder(Collection<?> set) {
            Map<String, List<Object>> byText = set.stream().collect(
                    Collectors.groupingBy(item -> sorted(mapper.convertValue(item, Object.class)).toString(), TreeMap::new, Collectors.toList()));
            return byText.values().stream().flatMap(List::stream).toList();
        }
    }

    /** Equal maps need not have one order either. */
    private static Object sorted(Object json) {
        if (json instanceof Collection<?> items) return items.stream().map(Fingerprints::sorted).toList();
        if (!(json instanceof Map<?, ?> members)) return String.valueOf(json);
        Map<String, Object> inOrder = new TreeMap<>();
        members.forEach((name, value) -> inOrder.put(String.valueOf(name), sorted(value)));
        return inOrder;
    }

    /** What a request may bring in but a reply must not show, such as a card number, is a part of its fingerprint. */
    private static final class ShowingWriteOnly extends AnnotationIntrospectorPair {
        ShowingWriteOnly(AnnotationIntrospector usual) { super(usual, AnnotationIntrospector.nopInstance()); }

        @Override
        public JsonProperty.Access findPropertyAccess(Annotated member) { return JsonProperty.Access.AUTO; }

        @Override
        public JsonIgnoreProperties.Value findPropertyIgnoralByName(MapperConfig<?> config, Annotated member) {
            JsonIgnoreProperties.Value ignored = super.findPropertyIgnoralByName(config, member);
            return ignored != null && ignored.getAllowSetters() ? JsonIgnoreProperties.Value.empty() : ignored;
        }

        @Override
        public boolean hasIgnoreMarker(AnnotatedMember member) {
            String setter = member.getName().replaceFirst("^(get|is)", "set");
            boolean canBeSet = member instanceof AnnotatedMethod
                    && Arrays.stream(member.getDeclaringClass().getMethods()).anyMatch(method -> method.getName().equals(setter));
            return !canBeSet && super.hasIgnoreMarker(member);
        }
    }
}
