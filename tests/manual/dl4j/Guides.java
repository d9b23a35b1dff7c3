import java.awt.image.RescaleOp;
import java.io.File;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import javax.imageio.ImageIO;
import org.datavec.api.records.reader.RecordReader;
import org.datavec.api.records.reader.impl.csv.CSVRecordReader;
import org.datavec.api.records.reader.impl.transform.TransformProcessRecordReader;
import org.datavec.api.split.FileSplit;
import org.datavec.api.transform.TransformProcess;
import org.datavec.api.transform.condition.ConditionOp;
import org.datavec.api.transform.condition.column.IntegerColumnCondition;
import org.datavec.api.transform.schema.Schema;
import org.datavec.image.loader.NativeImageLoader;
import org.deeplearning4j.datasets.datavec.RecordReaderDataSetIterator;
import org.deeplearning4j.iterator.CnnSentenceDataSetIterator;
import org.deeplearning4j.iterator.provider.CollectionLabeledSentenceProvider;
import org.deeplearning4j.models.embeddings.loader.WordVectorSerializer;
import org.deeplearning4j.nn.conf.*;
import org.deeplearning4j.nn.conf.layers.*;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.util.ModelSerializer;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.dataset.DataSet;
import org.nd4j.linalg.dataset.api.preprocessor.*;
import org.nd4j.linalg.dataset.api.preprocessor.serializer.NormalizerSerializer;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Sgd;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;

/**
 * Makes what the DL4J guides suppose their reader to have, from made-up data. test_dl4j.py puts the
 * Java of a guide's section in the place of each comment that names that section.
 */
public class Guides {
    public static void main(String[] args) throws Exception {
        for (String name : List.of("digits", "sensors", "churn", "reviews")) {
            Files.createDirectory(Path.of(name));
        }
        saveDigits();
        saveSensors();
        saveChurn();
        saveReviews();
    }

    static void saveDigits() throws Exception {
        var net = MultiLayerNetwork.load(new File("models/digits/model.zip"), false);
        var normalizer = new ImagePreProcessingScaler(0, 1);
        var labels = Files.readAllLines(Path.of("models/digits/labels.txt"));
        // The network is so sure of a clear digit that its output would hide wrong scaling.
        var picture = new File("digits/faint.png");
        var clear = ImageIO.read(new File("models/digits/sample.png"));
        ImageIO.write(new RescaleOp(0.12f, 0, null).filter(clear, null), "png", picture);
        // dl4j.md: Save the network
        // dl4j.md: Which normalizer
    }

    /** An autoencoder of three readings that rise and fall together. */
    static void saveSensors() throws Exception {
        var net = build(
                new DenseLayer.Builder().nIn(3).nOut(1).build(),
                new OutputLayer.Builder(LossFunction.MSE).nIn(1).nOut(3)
                        .activation(Activation.IDENTITY).build());
        var rows = Nd4j.create(new float[][] {{-1, -1, -1}, {0, 0, 0}, {1, 1, 1}, {2, 2, 2}});
        train(net, new DataSet(rows, rows));
        net.save(new File("sensors/model.zip"), false);
        Files.writeString(Path.of("sensors/readings.csv"), "a,b,c\n1.0,1.1,0.9\n1.0,-2.0,1.0\n");
    }

    static void saveChurn() throws Exception {
        // dl4j-pipelines.md: The example's process
        var csv = Files.writeString(Path.of("churn/sample_input.csv"), """
                id,age,plan,outcome
                c1,59,basic,left
                c2,31,premium,stayed
                c3,24,basic,stayed
                c4,66,premium,left
                c5,45,premium,stayed
                """);
        var training = new TransformProcessRecordReader(new CSVRecordReader(1), process);
        training.initialize(new FileSplit(csv.toFile()));
        DataSet data = new RecordReaderDataSetIterator(training, 100, 3, 2).next();
        var normalizer = new NormalizerStandardize();
        normalizer.fit(data);
        normalizer.transform(data);
        var net = build(classify(3));
        train(net, data);
        // dl4j-pipelines.md: Save the process
    }

    static void saveReviews() throws Exception {
        var table = Files.writeString(Path.of("vectors.txt"), """
                6 3
                the 0.1 0.0 0.9
                parcel 0.0 0.2 0.8
                was 0.1 0.1 0.7
                late -0.9 0.3 0.1
                broken -0.8 -0.2 0.2
                perfect 0.9 0.1 0.1
                """);
        var word2vec = WordVectorSerializer.readWord2VecModel(table.toFile());
        var sentences = new CollectionLabeledSentenceProvider(
                List.of("the parcel was late", "the parcel was broken", "the parcel was perfect"),
                List.of("negative", "negative", "positive"), null);
        var iterator = new CnnSentenceDataSetIterator.Builder(CnnSentenceDataSetIterator.Format.RNN)
                .sentenceProvider(sentences).wordVectors(word2vec).maxSentenceLength(256).build();
        var net = build(
                new LSTM.Builder().nIn(3).nOut(4).activation(Activation.TANH).build(),
                new GlobalPoolingLayer.Builder(PoolingType.MAX).build(),
                classify(4));
        train(net, iterator.next());
        // dl4j-pipelines.md: Save the vectors
    }

    static MultiLayerNetwork build(Layer... layers) {
        var builder = new NeuralNetConfiguration.Builder().seed(1).updater(new Sgd(0.2))
                .activation(Activation.IDENTITY);
        var net = new MultiLayerNetwork(builder.list(layers).build());
        net.init();
        return net;
    }

    static OutputLayer classify(int width) {
        return new OutputLayer.Builder().nIn(width).nOut(2).activation(Activation.SOFTMAX).build();
    }

    static void train(MultiLayerNetwork net, DataSet data) {
        for (int step = 0; step < 200; step++) {
            net.fit(data);
        }
    }
}
