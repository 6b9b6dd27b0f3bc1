package idemtoken;

import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.deser.std.FromStringDeserializer;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.ser.std.ToStringSerializer;
import java.time.*;
import java.util.function.Function;

/** {@code java.time} as ISO text. Jackson refuses these classes unless its own module for them is on the class path. */
final class Times extends SimpleModule {
    Times() {
        super(Times.class.getName());
        add(Duration.class, Duration::parse);
        add(Instant.class, Instant::parse);
        add(LocalDate.class, LocalDate::parse);
        add(LocalDateTime.class, LocalDateTime::parse);
        add(LocalTime.class, LocalTime::parse);
        add(MonthDay.class, MonthDay::parse);
        add(OffsetDateTime.class, OffsetDateTime::parse);
        add(OffsetTime.class, OffsetTime::parse);
        add(Period.class, Period::parse);
        add(Year.class, Year::parse);
        add(YearMonth.class, YearMonth::parse);
        add(ZonedDateTime.class, ZonedDateTime::parse);
        add(ZoneId.class, ZoneId::of);
        add(ZoneOffset.class, ZoneOffset::of);
    }

    private <T> void add(Class<T> type, Function<String, T> parse) {
        addSerializer(type, ToStringSerializer.instance);
        addDeserializer(type, new FromStringDeserializer<T>(type) {
            @Override
            protected T _deserialize(String text, DeserializationContext context) { return parse.apply(text); }
        });
    }
}
