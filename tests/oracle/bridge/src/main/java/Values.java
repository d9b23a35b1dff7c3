import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonNull;
import com.google.gson.JsonObject;
import com.google.gson.JsonPrimitive;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.Array;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;

/** Converts between JSON and Java. Objects travel as references, float arrays through a file. */
final class Values {
    /** The cost of an argument that a parameter cannot take. */
    static final int UNFIT = 1000;

    private static final List<Class<?>> FOR_INTEGERS =
            Arrays.asList(int.class, Integer.class, long.class, Long.class, double.class, Double.class);
    private static final List<Class<?>> FOR_REALS = Arrays.asList(double.class, Double.class);
    private static final List<Class<?>> FOR_BOOLEANS = Arrays.asList(boolean.class, Boolean.class);
    private static final List<Class<?>> FOR_TEXT = Arrays.asList(String.class, char.class, File.class);

    private final List<Object> referents = new ArrayList<>();
    private final Path floatFile;

    Values(Path floatFile) {
        this.floatFile = floatFile;
    }

    void forget() {
        referents.clear();
    }

    Object referent(JsonElement reference) {
        return referents.get(reference.getAsJsonObject().get("reference").getAsInt());
    }

    /** How far a value is from a parameter's type; the cheapest overload wins. */
    int cost(JsonElement value, Class<?> type) {
        if (value.isJsonNull()) {
            return type.isPrimitive() ? UNFIT : 0;
        }
        if (type == Object.class && value.isJsonObject()) {
            return 10; // An erased generic parameter, which may want another type than it says.
        }
        if (value.isJsonArray()) {
            if (!type.isArray()) {
                return type == List.class ? 10 : UNFIT;
            }
            int worst = 0;
            for (JsonElement item : value.getAsJsonArray()) {
                worst = Math.max(worst, cost(item, type.getComponentType()));
            }
            return worst;
        }
        if (value.isJsonObject()) {
            boolean floats = value.getAsJsonObject().has("floats");
            return (floats ? type == float[].class : type.isInstance(referent(value))) ? 0 : UNFIT;
        }
        JsonPrimitive primitive = value.getAsJsonPrimitive();
        if (type.isEnum()) {
            return constant(type, primitive.getAsString()) == null ? UNFIT : 1;
        }
        int rank = typesFor(primitive).indexOf(type);
        return rank < 0 ? UNFIT : rank;
    }

    Object decode(JsonElement value, Class<?> type) throws IOException {
        if (value.isJsonNull()) {
            return null;
        }
        if (value.isJsonArray()) {
            JsonArray items = value.getAsJsonArray();
            Class<?> itemType = type.isArray() ? type.getComponentType() : Object.class;
            Object array = Array.newInstance(itemType, items.size());
            for (int i = 0; i < items.size(); i++) {
                Array.set(array, i, decode(items.get(i), itemType));
            }
            return type.isArray() ? array : new ArrayList<>(Arrays.asList((Object[]) array));
        }
        if (value.isJsonObject()) {
            return type == float[].class ? readFloats() : referent(value);
        }
        if (type.isEnum()) return constant(type, value.getAsString());
        if (type == int.class || type == Integer.class) return value.getAsInt();
        if (type == long.class || type == Long.class) return value.getAsLong();
        if (FOR_REALS.contains(type)) return value.getAsDouble();
        if (FOR_BOOLEANS.contains(type)) return value.getAsBoolean();
        if (type == char.class) return value.getAsString().charAt(0);
        if (type == File.class) return new File(value.getAsString());
        return value.getAsString();
    }

    JsonElement encode(Object value) throws IOException {
        if (value == null) return JsonNull.INSTANCE;
        if (value instanceof Number) return new JsonPrimitive((Number) value);
        if (value instanceof Boolean) return new JsonPrimitive((Boolean) value);
        if (value instanceof String) return new JsonPrimitive((String) value);
        if (value instanceof Collection) return encode(((Collection<?>) value).toArray());

        JsonObject tagged = new JsonObject();
        if (value instanceof float[]) {
            writeFloats((float[]) value);
            tagged.addProperty("floats", true);
        } else if (value.getClass().isArray()) {
            JsonArray items = new JsonArray();
            for (int i = 0; i < Array.getLength(value); i++) {
                items.add(encode(Array.get(value, i)));
            }
            return items;
        } else if (value instanceof Map) {
            JsonObject entries = new JsonObject();
            for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                entries.add(entry.getKey().toString(), encode(entry.getValue()));
            }
            tagged.add("map", entries);
        } else {
            tagged.addProperty("reference", referents.size());
            referents.add(value);
        }
        return tagged;
    }

    private static List<Class<?>> typesFor(JsonPrimitive value) {
        if (value.isBoolean()) return FOR_BOOLEANS;
        if (value.isString()) return FOR_TEXT;
        return value.getAsString().matches("-?\\d+") ? FOR_INTEGERS : FOR_REALS;
    }

    private static Object constant(Class<?> enumeration, String name) {
        for (Object constant : enumeration.getEnumConstants()) {
            if (((Enum<?>) constant).name().equals(name)) {
                return constant;
            }
        }
        return null;
    }

    private float[] readFloats() throws IOException {
        ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(floatFile));
        float[] floats = new float[bytes.capacity() / Float.BYTES];
        bytes.order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().get(floats);
        return floats;
    }

    private void writeFloats(float[] floats) throws IOException {
        ByteBuffer bytes = ByteBuffer.allocate(floats.length * Float.BYTES);
        bytes.order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().put(floats);
        Files.write(floatFile, bytes.array());
    }
}
