<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves one DL4J release. tests/oracle/jvm.py passes the release and this machine's platform. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ndserve</groupId>
  <artifactId>bridge</artifactId>
  <version>1</version>

  <properties>
    <dl4j.version>1.0.0-M2.1</dl4j.version>
    <javacpp.platform>linux-x86_64</javacpp.platform>
    <build.folder>${project.basedir}/target</build.folder>
    <maven.compiler.source>8</maven.compiler.source>
    <maven.compiler.target>8</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.deeplearning4j</groupId>
      <artifactId>deeplearning4j-nn</artifactId>
      <version>${dl4j.version}</version>
    </dependency>
    <dependency>
      <groupId>org.deeplearning4j</groupId>
      <artifactId>deeplearning4j-modelimport</artifactId>
      <version>${dl4j.version}</version>
    </dependency>
    <dependency>
      <groupId>org.nd4j</groupId>
      <artifactId>nd4j-native-platform</artifactId>
      <version>${dl4j.version}</version>
    </dependency>
    <dependency>
      <groupId>org.deeplearning4j</groupId>
      <artifactId>deeplearning4j-zoo</artifactId>
      <version>${dl4j.version}</version>
      <!-- Only the architectures are used, not the image loaders and their native libraries. -->
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.10.1</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <!-- DataVec is compared in this release only. -->
      <id>datavec</id>
      <activation>
        <property>
          <name>dl4j.version</name>
          <value>1.0.0-M2.1</value>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>org.datavec</groupId>
          <artifactId>datavec-api</artifactId>
          <version>${dl4j.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <build>
    <directory>${build.folder}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.11.0</version>
        <configuration>
          <!-- 0.9.1 brings along a Lombok that breaks current compilers. -->
          <proc>none</proc>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
