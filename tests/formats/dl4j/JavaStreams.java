// Prints a line for each case: its name, and its stream in base64. To record them anew:
// java tests/formats/dl4j/JavaStreams.java > tests/formats/dl4j/java_streams.txt
// With arguments, it saves them as a list of strings instead. Each is UTF-16 in hexadecimal.

import java.io.*;
import java.lang.reflect.*;
import java.time.*;
import java.util.*;
import java.util.concurrent.*;

public class JavaStreams {
    enum Kind { b, a { }, c }

    static class Base implements Serializable {
        long seed = -2;
        List<String> labels = new LinkedList<>(List.of("b", "a", "c"));
    }

    static class Own extends Base {
        boolean on = true;
        byte tiny = -1;
        char letter = 'x';
        short small = -3;
        float half = 0.5f;
        double[][] rows = {{1.5}, {}};
        byte[] raw = {1, 2};
        Own self = this;
        Object none = null, type = String.class, day = LocalDate.of(2020, 1, 2);
        Object proxy = Proxy.newProxyInstance(null, new Class<?>[] {Runnable.class}, new Handler());
        String last = "end";

        private void writeObject(ObjectOutputStream out) throws IOException {
            out.defaultWriteObject();
            out.write(new byte[300]);
            out.writeObject("more");
        }
    }

    static class Handler implements InvocationHandler, Serializable {
        public Object invoke(Object proxy, Method method, Object[] arguments) { return null; }
    }

    static void print(String name, Object value) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (ObjectOutputStream out = new ObjectOutputStream(bytes)) { out.writeObject(value); }
        System.out.println(name + " " + Base64.getEncoder().encodeToString(bytes.toByteArray()));
    }

    public static void main(String[] arguments) throws IOException {
        if (arguments.length > 0) {
            List<String> texts = new ArrayList<>();
            for (String hex : arguments) {
                StringBuilder text = new StringBuilder();
                for (int at = 0; at < hex.length(); at += 4) {
                    text.append((char) Integer.parseInt(hex.substring(at, at + 4), 16));
                }
                texts.add(text.toString().intern());
            }
            print("texts", texts);
            return;
        }
        List<String> names = List.of("b", "a", "c");
        Stack<String> stack = new Stack<>();
        stack.addAll(names);
        print("list.ArrayList", new ArrayList<>(names));
        print("list.LinkedList", new LinkedList<>(names));
        print("list.ArrayDeque", new ArrayDeque<>(names));
        print("list.CopyOnWrite", new CopyOnWriteArrayList<>(names));
        print("list.Stack", stack);
        print("list.Vector", new Vector<>(names));
        print("list.asList", Arrays.asList("b", "a", "c"));
        print("list.of", names);
        print("list.toList", names.stream().toList());
        print("list.unmodifiable", Collections.unmodifiableList(new ArrayList<>(names)));
        print("list.synchronized", Collections.synchronizedList(new LinkedList<>(names)));
        print("list.subclass", new ArrayList<String>() {{ addAll(names); }});
        print("list.array", names.toArray(new String[0]));
        print("list.enums", Kind.values());
        print("list.Characters", List.of('b', 'a', 'c'));
        print("list.chars", "bac".toCharArray());

        Map<Integer, String> map = new TreeMap<>(Map.of(0, "b", 1, "a", 2, "c"));
        Map<Integer, String> reversed = new TreeMap<>(Comparator.reverseOrder());
        reversed.putAll(map);
        print("map.HashMap", new HashMap<>(map));
        print("map.LinkedHashMap", new LinkedHashMap<>(reversed));
        print("map.TreeMap", reversed);
        print("map.Hashtable", new Hashtable<>(map));
        print("map.Concurrent", new ConcurrentHashMap<>(map));
        print("map.of", Map.copyOf(map));
        print("map.unmodifiable", Collections.unmodifiableMap(map));
        print("map.synchronized", Collections.synchronizedMap(map));

        print("set.HashSet", new HashSet<>(names));
        print("set.LinkedHashSet", new LinkedHashSet<>(names));
        print("set.TreeSet", new TreeSet<>(names));
        print("set.of", Set.copyOf(names));
        print("set.unmodifiable", Collections.unmodifiableSet(new HashSet<>(names)));

        List<Object> cycle = new ArrayList<>();
        cycle.add(cycle);
        print("cycle", cycle);
        print("single", Collections.singletonList("b"));
        print("repeats", Arrays.asList(names, "a", names, null, 7L, 0.25, true));
        print("text", "\0 \u00e9 \u4e2d \ud83d\ude00 \ud83d");
        print("own", new Own());
    }
}
