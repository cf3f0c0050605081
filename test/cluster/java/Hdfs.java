import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * A MiniDFSCluster at the addresses in the class path's configuration. Each line of input is an order, its words
 * parted by tabs. It prints "done STATUS" once it has started, and after each.
 */
public class Hdfs {
  public static void main(String[] args) throws Exception {
    Configuration conf = new HdfsConfiguration();
    UserGroupInformation.setConfiguration(conf);
    String service = conf.get("dfs.nameservices");
    MiniDFSCluster.Builder builder = new MiniDFSCluster.Builder(new Configuration(conf));
    if (service == null) {
      builder.nameNodePort(URI.create(conf.get("fs.defaultFS")).getPort());
      builder.nameNodeHttpPort(port(conf, "http-address"));
    } else {
      MiniDFSNNTopology.NSConf nodes = new MiniDFSNNTopology.NSConf(service);
      for (String node : conf.getTrimmedStrings("dfs.ha.namenodes." + service)) {
        String suffix = "." + service + "." + node;
        nodes.addNN(
            new MiniDFSNNTopology.NNConf(node)
                .setIpcPort(port(conf, "rpc-address" + suffix))
                .setHttpPort(port(conf, "http-address" + suffix)));
      }
      builder.nnTopology(new MiniDFSNNTopology().addNameservice(nodes));
    }
    MiniDFSCluster cluster = builder.build();
    if (service != null) cluster.transitionToActive(0);
    System.out.println("done 0");

    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
    for (String line = orders.readLine(); line != null; line = orders.readLine()) {
      System.out.println("done " + obey(cluster, conf, line.split("\t")));
    }
    System.exit(0);
  }

  private static int obey(MiniDFSCluster cluster, Configuration conf, String[] words) throws Exception {
    switch (words[0]) {
      case "standby":
        cluster.transitionToStandby(Integer.parseInt(words[1]));
        return 0;
      case "active":
        cluster.transitionToActive(Integer.parseInt(words[1]));
        return 0;
      case "stop":
        cluster.shutdownNameNode(Integer.parseInt(words[1]));
        return 0;
      case "safemode":
        return new org.apache.hadoop.hdfs.tools.DFSAdmin(conf).run(new String[] {"-safemode", words[1]});
      case "tokens":
        return (int) cluster.getNamesystem(Integer.parseInt(words[1])).getCurrentTokensCount();
      case "touch-all":
        FileSystem files = FileSystem.get(conf);
        for (String path : Files.readAllLines(Paths.get(words[1]))) files.create(new Path(path)).close();
        return 0;
      default:
        return new FsShell(conf).run(words);
    }
  }

  private static int port(Configuration conf, String key) {
    return URI.create("//" + conf.get("dfs.namenode." + key)).getPort();
  }
}
