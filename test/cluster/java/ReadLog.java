import java.io.InputStream;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapred.TaskLog;

/** Prints one attempt's syslog as Hadoop's own reader finds it. */
public class ReadLog {
  public static void main(String[] args) throws Exception {
    try (InputStream in = new TaskLog.Reader(TaskAttemptID.forName(args[0]), TaskLog.LogName.SYSLOG, 0, -1, false)) {
      // By the byte: at the end of a slice, its read of an array returns 0 for ever.
      for (int b = in.read(); b != -1; b = in.read()) System.out.write(b);
    }
    System.out.flush();
  }
}
