/** Any launcher's directories, told apart by a pattern such as `{user}/{job}/{task}`. */
import { getNodeValue, type ParseError, parseTree } from 'jsonc-parser';
import { using } from '../linux/file.js';
import { codeOf } from '../linux/sys.js';
import type { Root } from '../model/config.js';
import type { Layout } from '../model/layout.js';
import type { JobFacts, Measurement } from '../model/task.js';
import { commonRole, USUAL_LOGS } from './file-names.js';
import { environmentRequests, factsWith, MAX_NAME_LENGTH, requestsFrom } from './job-requests.js';
import { enterTask, join } from './places.js';
import { claimByPidFile, claimsByOutput, MAX_PID_FILE_BYTES, outputPaths } from './proof.js';
import { readTaskFile, topFile } from './task-files.js';

export const PID_FILE = 'task.pid';
export const TASK_FILE = 'task.json';
const MAX_TASK_FILE_BYTES = 65_536;
const LOGS = new RegExp(`^std(out|err)|${USUAL_LOGS.source}`);

export function plainLayout(root: Root): Layout {
  const levels = (root.pattern ?? '{task}').split('/').map(levelMatcher);
  return {
    root,
    ownsFolders: true,
    classify(parent, name) {
      const depth = parent ? parent.split('/').length : 0;
      if (isHidden(name) || !levels[depth]?.test(name)) {
        return undefined;
      }
      return depth === levels.length - 1 ? 'task' : 'parent';
    },
    roleOf: (folder, name) =>
      (!folder && (name === PID_FILE || name === TASK_FILE) ? undefined : commonRole(root, folder, name, LOGS)) ??
      'other',
    identify({ parent, name }) {
      const fields: Record<string, string | undefined> = {};
      for (const [depth, part] of join(parent, name).split('/').entries()) {
        Object.assign(fields, levels[depth]?.exec(part)?.groups);
      }
      return { id: fields.task ?? name, user: fields.user, job: fields.job };
    },
    learn(measured, claims) {
      if (claims.length === 0 && !topFile(measured, TASK_FILE)) {
        return {};
      }
      const { requests = [], ...facts } = readTaskJson(measured);
      if ((topFile(measured, PID_FILE)?.stat.lengthBytes ?? 0) > MAX_PID_FILE_BYTES) {
        facts.unreadable ??= `${PID_FILE} is over the limit of ${MAX_PID_FILE_BYTES} bytes`;
      }
      return factsWith(facts, environmentRequests(claims), requests);
    },
    claims(measured, processes) {
      const claims = claimsByOutput(measured, processes);
      const file = topFile(measured, PID_FILE);
      if (file?.stat.type !== 'file' || file.stat.links > 1 || file.stat.lengthBytes > MAX_PID_FILE_BYTES) {
        return claims;
      }
      const pidFile = using(enterTask(file.place), (dir) => dir.readFile(PID_FILE, MAX_PID_FILE_BYTES));
      return [...claims, ...claimByPidFile(pidFile, [pidFile?.stat.uid ?? -1], processes)];
    },
    traces: outputPaths,
    canComeBack: ({ runsOnce }) => runsOnce !== true,
  };
}

/** Never a task, and not worth a word to the operator. */
export function isHidden(name: string): boolean {
  return name.startsWith('.') || name === 'lost+found';
}

function levelMatcher(level: string): RegExp {
  const source = level
    .replace(/[.+?^$()|[\]\\]/g, '\\$&')
    .replaceAll('*', '.*')
    .replace(/\{(\w+)\}/g, '(?<$1>.+?)');
  return new RegExp(`^${source}$`, 's');
}

function readTaskJson(measured: Measurement): JobFacts {
  try {
    const bytes = readTaskFile(measured, TASK_FILE, MAX_TASK_FILE_BYTES);
    if (!bytes) {
      return {};
    }
    const problems: ParseError[] = [];
    const tree = parseTree(new TextDecoder().decode(bytes), problems, { allowTrailingComma: true });
    if (tree?.type !== 'object' || problems.length > 0) {
      throw new Error('not an object');
    }
    // People also type `retainsize` and `retain_size`.
    const typed = Object.entries(getNodeValue(tree) as Record<string, unknown>);
    const values = Object.fromEntries(typed.map(([key, value]) => [key.toLowerCase().replace(/[_-]/g, ''), value]));
    return {
      job: typeof values.job === 'string' ? values.job.slice(0, MAX_NAME_LENGTH) : undefined,
      runsOnce: values.runsonce === true || undefined,
      requests: requestsFrom(
        (setting) => `${setting} (${TASK_FILE}, or "tasklogs run")`,
        (_name, setting) => values[setting.toLowerCase()],
      ),
    };
  } catch (error) {
    return { unreadable: `${TASK_FILE} cannot be read (${codeOf(error) ?? 'not a JSON object of at most 64 KiB'})` };
  }
}
