// One pass of the built library, on the configuration that the first argument names.
import { loadConfig, TaskLogsMonitor } from '../../dist/index.js';

const monitor = new TaskLogsMonitor(loadConfig(process.argv[2]));
await monitor.runPass();
await monitor.close();
