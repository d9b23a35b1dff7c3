import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import org.datavec.image.loader.NativeImageLoader;
import org.datavec.image.transform.ResizeImageTransform;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/**
 * Runs a file of jobs, one a line, with tabs between: picture, result, whether to crop, channels,
 * height, width, and then the height and width of a first resize, if there is one.
 */
public class Load {
    public static void main(String[] args) throws Exception {
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            String[] job = line.split("\t");
            Nd4j.writeAsNumpy(load(job), new File(job[1]));
        }
    }

    static INDArray load(String[] job) throws Exception {
        var picture = new File(job[0]);
        boolean crop = Boolean.parseBoolean(job[2]);
        long channels = Long.parseLong(job[3]);
        long height = Long.parseLong(job[4]), width = Long.parseLong(job[5]);
        var loader = new NativeImageLoader(height, width, channels, crop);
        if (job.length == 6) {
            return loader.asMatrix(picture);
        }
        // The transform takes the width first.
        var first = new ResizeImageTransform(Integer.parseInt(job[7]), Integer.parseInt(job[6]));
        // No constructor takes both a transform and the crop.
        return crop
            ? loader.asMatrix(first.transform(loader.asWritable(picture)))
            : new NativeImageLoader(height, width, channels, first).asMatrix(picture);
    }
}
