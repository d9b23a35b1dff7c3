import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.lang.reflect.Constructor;
import java.lang.reflect.Executable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * Calls constructors and methods for the parent process: one JSON request a line, one reply each.
 * It names no DL4J class, so one build drives every release.
 *
 * <p>Arguments: the file through which float arrays pass, then the packages to search for classes.
 */
public final class Bridge {
    /** Native code prints to standard output too, so replies carry a mark. */
    private static final String REPLY_MARK = "\n@reply ";

    private final Values values;
    private final List<String> packages;
    private final Map<String, Optional<Class<?>>> classes = new HashMap<>();

    private Bridge(Values values, List<String> packages) {
        this.values = values;
        this.packages = packages;
    }

    public static void main(String[] args) throws IOException {
        Bridge bridge =
                new Bridge(new Values(Paths.get(args[0])), Arrays.asList(args).subList(1, args.length));
        BufferedReader requests =
                new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        OutputStream replies = new FileOutputStream(FileDescriptor.out);
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            JsonObject reply = bridge.answer(JsonParser.parseString(line).getAsJsonObject());
            replies.write((REPLY_MARK + reply + "\n").getBytes(StandardCharsets.UTF_8));
        }
        Runtime.getRuntime().halt(0); // ND4J leaves threads running.
    }

    private JsonObject answer(JsonObject request) {
        JsonObject reply = new JsonObject();
        try {
            reply.add("value", values.encode(perform(request)));
        } catch (InvocationTargetException thrown) {
            reply.addProperty("thrown", describe(thrown.getCause()));
        } catch (LinkageError thrown) {
            reply.addProperty("thrown", describe(thrown));
        } catch (ReflectiveOperationException missing) {
            reply.addProperty("missing", missing.getMessage());
        } catch (IOException | RuntimeException fault) {
            reply.addProperty("fault", describe(fault));
        }
        return reply;
    }

    private Object perform(JsonObject request) throws ReflectiveOperationException, IOException {
        if (request.has("forget")) {
            values.forget();
            return null;
        }
        JsonElement target = request.get("target");
        Object receiver = target.isJsonObject() ? values.referent(target) : null;
        Class<?> type = receiver == null ? findClass(target.getAsString()) : receiver.getClass();
        String name = request.get("method").getAsString();
        JsonArray arguments = request.getAsJsonArray("arguments");

        Executable chosen = bestOverload(type, name, arguments);
        Object[] decoded = new Object[arguments.size()];
        for (int i = 0; i < decoded.length; i++) {
            decoded[i] = values.decode(arguments.get(i), chosen.getParameterTypes()[i]);
        }
        chosen.setAccessible(true);
        if (chosen instanceof Constructor) {
            return ((Constructor<?>) chosen).newInstance(decoded);
        }
        Object result = ((Method) chosen).invoke(receiver, decoded);
        // Lists travel by value, so one that a method edits in place is sent back.
        boolean isVoid = ((Method) chosen).getReturnType() == void.class;
        boolean editsList = isVoid && decoded.length > 0 && decoded[0] instanceof List;
        return editsList ? decoded[0] : result;
    }

    private Class<?> findClass(String name) throws ClassNotFoundException {
        return classes.computeIfAbsent(name, this::search)
                .orElseThrow(() -> new ClassNotFoundException(name));
    }

    private Optional<Class<?>> search(String name) {
        for (String prefix : packages) {
            try {
                return Optional.of(Class.forName(prefix + "." + name));
            } catch (ClassNotFoundException elsewhere) {
                continue;
            }
        }
        return Optional.empty();
    }

    private Executable bestOverload(Class<?> type, String name, JsonArray arguments)
            throws NoSuchMethodException {
        return overloads(type, name).stream()
                .filter(overload -> cost(overload, arguments) < Values.UNFIT)
                .min(
                        Comparator.<Executable>comparingInt(overload -> cost(overload, arguments))
                                .thenComparing(Executable::toString))
                .orElseThrow(() -> new NoSuchMethodException(type.getName() + "." + name + arguments));
    }

    private static List<Executable> overloads(Class<?> type, String name) {
        if (name.equals("new")) {
            return Arrays.asList(type.getConstructors());
        }
        List<Executable> found = new ArrayList<>(Arrays.asList(type.getMethods()));
        found.addAll(Arrays.asList(type.getDeclaredMethods()));
        found.removeIf(method -> !method.getName().equals(name));
        return found;
    }

    private int cost(Executable overload, JsonArray arguments) {
        Class<?>[] types = overload.getParameterTypes();
        if (types.length != arguments.size()) {
            return Values.UNFIT;
        }
        int total = 0;
        for (int i = 0; i < types.length; i++) {
            total += values.cost(arguments.get(i), types[i]);
        }
        return total;
    }

    private static String describe(Throwable thrown) {
        String text = thrown.getClass().getSimpleName() + ": " + thrown.getMessage();
        if (thrown.getCause() != null) {
            return text + " <- " + describe(thrown.getCause());
        }
        for (StackTraceElement frame : thrown.getStackTrace()) {
            if (frame.getClassName().startsWith("org.deeplearning4j")) {
                return text + " (" + frame.getFileName() + ":" + frame.getLineNumber() + ")";
            }
        }
        return text;
    }
}
