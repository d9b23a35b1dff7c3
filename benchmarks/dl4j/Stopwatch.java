import java.io.File;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Scanner;
import java.util.function.Supplier;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Times output(). Each line of standard input is an order, and gets a line that starts with "@":
 * "load ZIP graph|stack INPUT.npy OUTPUT.npy", or "time SECONDS", which gives the median in ms,
 * or "thread", which gives Linux's id of the thread that computes. Tabs separate the fields.
 */
public final class Stopwatch {
    public static void main(String[] args) throws Exception {
        Supplier<INDArray> output = null;
        for (Scanner orders = new Scanner(System.in); orders.hasNextLine(); ) {
            String[] order = orders.nextLine().split("\t");
            if (order[0].equals("load")) {
                output = load(new File(order[1]), order[2], Nd4j.readNpy(new File(order[3])));
                Nd4j.writeAsNumpy(output.get().dup('c'), new File(order[4]));
                System.out.println("\n@0");
            } else if (order[0].equals("thread")) {
                System.out.println("\n@" + new File("/proc/thread-self").getCanonicalFile().getName());
            } else {
                System.out.println("\n@" + medianMs(output, Double.parseDouble(order[1])));
            }
        }
        Runtime.getRuntime().halt(0); // ND4J leaves threads running.
    }

    private static Supplier<INDArray> load(File zip, String kind, INDArray x) throws Exception {
        if (kind.equals("graph")) {
            ComputationGraph graph = ComputationGraph.load(zip, false);
            return () -> graph.output(x)[0];
        }
        MultiLayerNetwork stack = MultiLayerNetwork.load(zip, false);
        return () -> stack.output(x);
    }

    private static double medianMs(Supplier<INDArray> output, double seconds) {
        List<Long> times = new ArrayList<>();
        long deadline = System.nanoTime() + (long) (seconds * 1e9);
        do {
            long started = System.nanoTime();
            output.get();
            times.add(System.nanoTime() - started);
        } while (System.nanoTime() < deadline);
        Collections.sort(times);
        return times.get((times.size() - 1) / 2) / 1e6;
    }
}
