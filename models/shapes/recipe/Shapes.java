import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.ByteBuffer;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.deeplearning4j.nn.conf.ConvolutionMode;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.distribution.NormalDistribution;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.ActivationLayer;
import org.deeplearning4j.nn.conf.layers.BatchNormalization;
import org.deeplearning4j.nn.conf.layers.ConvolutionLayer;
import org.deeplearning4j.nn.conf.layers.objdetect.Yolo2OutputLayer;
import org.deeplearning4j.nn.layers.mkldnn.MKLDNNConvHelper;
import org.deeplearning4j.nn.layers.objdetect.YoloUtils;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.weights.WeightInit;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.activations.impl.ActivationLReLU;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;

/** A small YOLO2 detector. train.py runs it and sends the data on standard input. */
public class Shapes {
    static final int SIZE = 96, GRID = 6, CLASSES = 3, BATCH = 32;
    static final float[][] PRIORS = {{1.2f, 1.2f}, {2.6f, 2.6f}};
    static final double RATE = 3e-3;

    /** Arguments: train STEPS ZIP, or predict COUNT ZIP NPY, or detect COUNT TXT. */
    public static void main(String[] args) throws Exception {
        int count = Integer.parseInt(args[1]);
        File file = new File(args[2]);
        switch (args[0]) {
            case "train" -> train(count).save(file, false);
            case "predict" -> predict(count, file, new File(args[3]));
            case "detect" -> detect(count, file);
            default -> throw new IllegalArgumentException("unknown action " + args[0]);
        }
    }

    static MultiLayerNetwork network() {
        var layers = new NeuralNetConfiguration.Builder()
                .seed(1)
                .updater(new Adam(RATE))
                .weightInit(WeightInit.RELU)
                .activation(Activation.IDENTITY)
                .convolutionMode(ConvolutionMode.Same)
                .list();
        // Channels and stride. Strides stand in for pooling, which is slow to train on a CPU.
        int[][] blocks = {{16, 2}, {32, 2}, {48, 2}, {48, 1}, {96, 2}, {96, 1}, {96, 1}};
        for (int i = 0; i < blocks.length; i++) {
            int channels = blocks[i][0], stride = blocks[i][1], n = i + 1;
            layers.layer(new ConvolutionLayer.Builder(3, 3).name("conv" + n)
                    .nOut(channels).stride(stride, stride).hasBias(false).build());
            layers.layer(new BatchNormalization.Builder().name("norm" + n).decay(0.98).build());
            layers.layer(new ActivationLayer.Builder().name("leaky" + n)
                    .activation(new ActivationLReLU(0.1)).build());
        }
        // Small weights, since a box's size is the exponential of this layer's output.
        layers.layer(new ConvolutionLayer.Builder(1, 1).name("head")
                .nOut(PRIORS.length * (5 + CLASSES))
                .weightInit(new NormalDistribution(0, 0.01))
                .build());
        // A shape on the border of two cells splits its confidence between them. A mild penalty
        // on empty cells keeps both above 0.5, and suppression then drops one.
        layers.layer(new Yolo2OutputLayer.Builder().name("yolo")
                .boundingBoxPriors(Nd4j.create(PRIORS)).lambdaNoObj(0.25).build());
        layers.setInputType(InputType.convolutional(SIZE, SIZE, 3));
        var net = new MultiLayerNetwork(layers.build());
        net.init();
        return net;
    }

    /** M2.1 never picks its own oneDNN helpers, since it probes for a class that has moved. */
    static void useOneDnn(MultiLayerNetwork net) throws ReflectiveOperationException {
        for (var layer : net.getLayers()) {
            if (layer.conf().getLayer() instanceof ConvolutionLayer) {
                FieldUtils.writeField(layer, "helper", new MKLDNNConvHelper(DataType.FLOAT), true);
            }
        }
    }

    static MultiLayerNetwork train(int steps) throws IOException, ReflectiveOperationException {
        MultiLayerNetwork net = network();
        useOneDnn(net);
        for (int step = 0; step < steps; step++) {
            if (step % 20 == 0) { // each change rebuilds the updater
                double warmUp = Math.min(1, (step + 20) / 100.0);
                net.setLearningRate(RATE * warmUp * (1 + Math.cos(Math.PI * step / steps)) / 2);
            }
            net.fit(readPictures(BATCH), readGrids(BATCH, 4 + CLASSES));
            if (step % 100 == 0) {
                System.out.printf("step %d of %d: loss %.3f%n", step, steps, net.score());
            }
        }
        return net;
    }

    static void predict(int count, File zip, File npy) throws IOException {
        MultiLayerNetwork net = MultiLayerNetwork.load(zip, false);
        var outputs = new INDArray[count];
        for (int i = 0; i < count; i++) {
            outputs[i] = net.output(readPictures(1));
        }
        Nd4j.writeAsNumpy(Nd4j.concat(0, outputs).dup('c'), npy);
    }

    /** One picture at a time: in a batch, DL4J lets boxes suppress those of other pictures. */
    static void detect(int count, File text) throws IOException {
        INDArray priors = Nd4j.create(PRIORS);
        try (var rows = new PrintWriter(text)) {
            for (int i = 0; i < count; i++) {
                INDArray output = readGrids(1, PRIORS.length * (5 + CLASSES));
                for (var box : YoloUtils.getPredictedObjects(priors, output, 0.5, 0.4)) {
                    double[] from = box.getTopLeftXY(), to = box.getBottomRightXY();
                    rows.printf("%s %s %s %s %s %s %s%n", i, box.getPredictedClass(),
                            box.getConfidence(), from[0], from[1], to[0], to[1]);
                }
            }
        }
    }

    static INDArray readPictures(int count) throws IOException {
        var pixels = new float[count * 3 * SIZE * SIZE];
        ByteBuffer bytes = read(pixels.length);
        for (int i = 0; i < pixels.length; i++) {
            pixels[i] = Byte.toUnsignedInt(bytes.get()) / 255f;
        }
        return Nd4j.create(pixels, new int[] {count, 3, SIZE, SIZE});
    }

    static INDArray readGrids(int count, int channels) throws IOException {
        var values = new float[count * channels * GRID * GRID];
        read(values.length * Float.BYTES).asFloatBuffer().get(values);
        return Nd4j.create(values, new int[] {count, channels, GRID, GRID});
    }

    static ByteBuffer read(int length) throws IOException {
        return ByteBuffer.wrap(System.in.readNBytes(length));
    }
}
