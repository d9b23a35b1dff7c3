<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves what the manual's Java needs. test_dl4j.py runs Guides.java on this class path. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ndserve</groupId>
  <artifactId>guides</artifactId>
  <version>1</version>

  <properties>
    <dl4j.version>1.0.0-M2.1</dl4j.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.deeplearning4j</groupId>
      <artifactId>deeplearning4j-nlp</artifactId>
      <version>${dl4j.version}</version>
      <exclusions>
        <!-- Video is not needed, and its library is large. -->
        <exclusion>
          <groupId>org.bytedeco</groupId>
          <artifactId>ffmpeg-platform</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.nd4j</groupId>
      <artifactId>nd4j-native-platform</artifactId>
      <version>${dl4j.version}</version>
    </dependency>
  </dependencies>
</project>
