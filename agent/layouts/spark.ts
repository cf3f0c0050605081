/** A standalone worker's directory: `app-…/N` and `driver-…`. Besides logs they hold jars and data, which are not ours. */
import { commandLine, linkOf } from '../linux/proc.js';
import { statThrough } from '../linux/stat.js';
import type { Root } from '../model/config.js';
import type { Claim, Layout } from '../model/layout.js';
import type { Process } from '../model/process.js';
import type { Place } from '../model/task.js';
import { commonRole } from './file-names.js';
import { environmentRequests, factsWith } from './job-requests.js';
import { join } from './places.js';

/** Spark's own names only: a job's `stdout-parser.jar` lies in the same directory. */
const LOGS = /^std(out|err)([.-][\d.-]*\d)?(\.recovered-\d+)?(\.gz)?$/;

export function sparkLayout(root: Root): Layout {
  return {
    root,
    ownsFolders: false,
    classify(parent, name) {
      if (parent) {
        return /^\d+$/.test(name) ? 'task' : undefined;
      }
      if (/^driver-\d+-\d+$/.test(name)) {
        return 'task';
      }
      return /^app-\d+-\d+$/.test(name) ? 'parent' : undefined;
    },
    roleOf: (folder, name) => commonRole(root, folder, name, LOGS),
    identify: ({ parent, name }) => ({ id: join(parent, name), job: parent || name }),
    learn: (_measured, claims) => factsWith({}, environmentRequests(claims)),
    // The worker holds every executor's logs, so holding one proves nothing.
    claims({ parts: [home], home: stat }, processes) {
      if (!home || !stat) {
        return [];
      }
      return [...processes.using(stat.inode)].flatMap(({ pid }): Claim[] => {
        const process = processes.reread(pid);
        const cwd = statThrough(`/proc/${pid}/cwd`);
        const isHere = process && cwd?.inode === stat.inode && cwd.device === stat.device;
        return isHere && isLaunchedFor(home, process) ? [{ process, proven: true }] : [];
      });
    },
    traces: ({ pid }) => [linkOf(pid, 'cwd') ?? ''],
    canComeBack: ({ id }) => id.startsWith('driver-'),
  };
}

function isLaunchedFor({ parent, name }: Place, { pid }: Process): boolean {
  const words = commandLine(pid);
  const option = (flag: string): string | undefined => (words.includes(flag) ? words[words.indexOf(flag) + 1] : '');
  if (!parent) {
    return words.includes('org.apache.spark.deploy.worker.DriverWrapper');
  }
  return (
    words.includes('org.apache.spark.executor.CoarseGrainedExecutorBackend') &&
    option('--app-id') === parent &&
    option('--executor-id') === name
  );
}
