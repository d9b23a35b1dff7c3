import java.io.File;
import java.io.IOException;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.deeplearning4j.nn.conf.NeuralNetConfiguration;
import org.deeplearning4j.nn.conf.inputs.InputType;
import org.deeplearning4j.nn.conf.layers.ConvolutionLayer;
import org.deeplearning4j.nn.conf.layers.DenseLayer;
import org.deeplearning4j.nn.conf.layers.OutputLayer;
import org.deeplearning4j.nn.conf.layers.PoolingType;
import org.deeplearning4j.nn.conf.layers.SubsamplingLayer;
import org.deeplearning4j.nn.layers.mkldnn.MKLDNNConvHelper;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.deeplearning4j.nn.weights.WeightInit;
import org.nd4j.linalg.activations.Activation;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.lossfunctions.LossFunctions.LossFunction;

/** A LeNet. train.py runs it and sends the data on standard input. */
public class Digits {
    static final int SIZE = 28, CLASSES = 10, BATCH = 50;
    static final double RATE = 2e-3;

    /** Arguments: {@code train ZIP STEPS}, or {@code predict ZIP COUNT FILE}. */
    public static void main(String[] args) throws Exception {
        File zip = new File(args[1]);
        int count = Integer.parseInt(args[2]);
        if (args[0].equals("train")) {
            train(count).save(zip, false);
        } else {
            INDArray output = MultiLayerNetwork.load(zip, false).output(readPictures(count));
            Nd4j.writeAsNumpy(output.dup('c'), new File(args[3]));
        }
    }

    static MultiLayerNetwork network() {
        var net = new MultiLayerNetwork(new NeuralNetConfiguration.Builder()
                .seed(1)
                .updater(new Adam(RATE))
                .weightInit(WeightInit.RELU)
                .activation(Activation.RELU)
                .list()
                .layer(new ConvolutionLayer.Builder(5, 5).name("conv1").nOut(20).build())
                .layer(pool("pool1"))
                .layer(new ConvolutionLayer.Builder(5, 5).name("conv2").nOut(50).build())
                .layer(pool("pool2"))
                .layer(new DenseLayer.Builder().name("dense").nOut(128).build())
                .layer(new OutputLayer.Builder(LossFunction.MCXENT).name("digit")
                        .nOut(CLASSES).activation(Activation.SOFTMAX).build())
                .setInputType(InputType.convolutionalFlat(SIZE, SIZE, 1))
                .build());
        net.init();
        return net;
    }

    static SubsamplingLayer pool(String name) {
        return new SubsamplingLayer.Builder(PoolingType.MAX).name(name)
                .kernelSize(2, 2).stride(2, 2).build();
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
                net.setLearningRate(RATE * (1 + Math.cos(Math.PI * step / steps)) / 2);
            }
            net.fit(readPictures(BATCH), readLabels(BATCH));
            if (step % 100 == 0) {
                System.out.printf("step %d of %d: loss %.3f%n", step, steps, net.score());
            }
        }
        return net;
    }

    static INDArray readPictures(int count) throws IOException {
        byte[] bytes = System.in.readNBytes(count * SIZE * SIZE);
        var pixels = new float[count * SIZE * SIZE];
        for (int i = 0; i < pixels.length; i++) {
            pixels[i] = Byte.toUnsignedInt(bytes[i]) / 255f;
        }
        return Nd4j.create(pixels, new int[] {count, SIZE * SIZE});
    }

    static INDArray readLabels(int count) throws IOException {
        var oneHot = new float[count][CLASSES];
        for (float[] row : oneHot) {
            row[System.in.read()] = 1;
        }
        return Nd4j.create(oneHot);
    }
}
