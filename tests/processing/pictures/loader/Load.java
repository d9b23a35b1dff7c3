import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import org.datavec.image.loader.NativeImageLoader;
import org.nd4j.linalg.factory.Nd4j;

/** Runs a file of jobs, one a line, with tabs between: picture, height, width, channels, result. */
public class Load {
    public static void main(String[] args) throws Exception {
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            String[] job = line.split("\t");
            var loader = new NativeImageLoader(
                Long.parseLong(job[1]), Long.parseLong(job[2]), Long.parseLong(job[3]));
            Nd4j.writeAsNumpy(loader.asMatrix(new File(job[0])), new File(job[4]));
        }
    }
}
