import java.nio.ByteBuffer;
import org.apache.hadoop.yarn.server.api.*;

/** MapReduce launches no container without a shuffle service, even for a job of maps alone, and the minicluster has none. */
public class NoShuffle extends AuxiliaryService {
  public NoShuffle() {
    super("mapreduce_shuffle");
  }

  public void initializeApplication(ApplicationInitializationContext context) {}

  public void stopApplication(ApplicationTerminationContext context) {}

  /** The port that reducers would fetch from. */
  public ByteBuffer getMetaData() {
    return ByteBuffer.allocate(4).putInt(0, 1);
  }
}
