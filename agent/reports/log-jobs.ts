/** What the page asks of the disk workers. The daemon's main thread reads no log itself. */
import { defineJob, type Job } from '../inventory/workers.js';
import { type LogWindow, windowOf } from './log-window.js';
import { type LogSource, listLogs, NoSuchLog, openLog } from './logs.js';

export const listLogsJob = defineJob('list logs', (context, source: LogSource) => listLogs(context, source));

/** A string says why there is no such log. */
export const logWindowJob = defineJob(
  'read a log',
  (context, request: { source: LogSource; name: string; from?: string; to?: string }): LogWindow | string => {
    try {
      using log = openLog(context, request.source, request.name);
      return windowOf(log, request);
    } catch (error) {
      if (error instanceof NoSuchLog) {
        return error.message;
      }
      throw error;
    }
  },
);

/** Each list of pids, with their descendants. */
export const familiesJob = defineJob('find descendants', ({ processes }, seeds: readonly (readonly number[])[]) =>
  seeds.map((pids) => {
    const family = new Set(pids);
    for (const parent of family) {
      for (const pid of processes.followersOf(parent).filter((one) => processes.get(one)?.parent === parent)) {
        family.add(pid);
      }
    }
    return [...family];
  }),
);

/** The disk workers run these, and no others of this folder. */
export const LOG_JOBS: Job<never, unknown>[] = [listLogsJob, logWindowJob, familiesJob];
