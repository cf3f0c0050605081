import java.io.IOException;
import java.util.Arrays;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.*;
import org.apache.hadoop.mapred.lib.NLineInputFormat;
import org.apache.hadoop.mapred.lib.NullOutputFormat;

/** One map for each line of the input: "flood", or a number of lines to print. Arguments: the input, then key=value. */
public class LogJob extends MapReduceBase implements Mapper<LongWritable, Text, Text, Text> {
  private String attempt;

  public void configure(JobConf conf) {
    attempt = conf.get("mapred.task.id");
  }

  public void map(LongWritable key, Text order, OutputCollector<Text, Text> out, Reporter reporter) throws IOException {
    if (!order.toString().equals("flood")) {
      for (int n = 0; n < Integer.parseInt(order.toString()); n++) System.out.println(attempt + " " + n);
      return;
    }
    byte[] block = new byte[65536];
    Arrays.fill(block, (byte) 'y');
    for (int n = 0; n < 3200; n++) System.out.write(block);
    try {
      Thread.sleep(120000);
    } catch (InterruptedException e) {
      throw new IOException(e);
    }
  }

  public static void main(String[] args) throws Exception {
    JobConf conf = new JobConf(LogJob.class);
    conf.setJobName("log-job");
    conf.setMapperClass(LogJob.class);
    conf.setInputFormat(NLineInputFormat.class);
    conf.setOutputFormat(NullOutputFormat.class);
    conf.setNumReduceTasks(0);
    conf.setMaxMapAttempts(1);
    conf.setMaxMapTaskFailuresPercent(100);
    conf.setSpeculativeExecution(false);
    FileInputFormat.setInputPaths(conf, new Path(args[0]));
    for (int n = 1; n < args.length; n++) conf.set(args[n].split("=")[0], args[n].split("=")[1]);
    RunningJob job = new JobClient(conf).submitJob(conf);
    job.waitForCompletion();
    for (TaskCompletionEvent event : job.getTaskCompletionEvents(0)) {
      System.out.println(event.getTaskAttemptId() + " " + event.getTaskStatus());
    }
    System.exit(0);
  }
}
