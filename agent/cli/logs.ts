import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { loadConfig } from '../config/load.js';
import { UsageError } from '../config/usage-error.js';
import { systemClock } from '../linux/clock.js';
import { isSameFile } from '../linux/stat.js';
import type { Range } from '../model/file.js';
import { pathOf, type Task } from '../model/task.js';
import { markerFor } from '../policy/kept-ranges.js';
import {
  type LogSource,
  listLogs,
  NoSuchLog,
  type OpenLog,
  openLog,
  piecesOf,
  startOfLastLines,
  usualLog,
} from '../reports/logs.js';
import { type Match, type Survey, setupFor, sourceOf } from '../reports/survey.js';
import { Context } from '../tasks/context.js';
import { printableText } from '../text/printable.js';
import { namedTask } from './named-task.js';

const POLL_MS = 200;
/** Long enough after a task's last process for the agent's note on a kill. */
const LINGER_MS = 1000;

export async function logs(
  name: string,
  named: string | undefined,
  options: { config?: string; tail?: string | true; follow?: boolean },
): Promise<void> {
  const lines = options.tail === true ? '10' : options.tail;
  if (lines !== undefined && !/^\d+$/.test(lines)) {
    throw new UsageError(`--tail: "${lines}" is not a number of lines; write one such as 50`);
  }
  const { surveyed, match } = await namedTask(loadConfig(options.config), name);
  const context = new Context(setupFor(surveyed.agent), systemClock);
  const source = sourceOf(surveyed, match);
  const file = named ?? match.log ?? usualLog(listLogs(context, source)) ?? 'stdout';
  const log = openLog(context, source, file);
  const show = createPrinter();
  await show(log, { start: lines === undefined ? log.start : startOfLastLines(log, Number(lines)), end: log.end });
  if (options.follow) {
    await follow({ surveyed, context, match, file }, log, show);
  }
}

interface Followed {
  readonly surveyed: Survey;
  readonly context: Context;
  readonly match: Match;
  readonly file: string;
}

async function follow(
  { surveyed, context, match, file }: Followed,
  opened: OpenLog,
  show: ReturnType<typeof createPrinter>,
): Promise<void> {
  const { inventory } = surveyed.agent;
  let log = opened;
  let task: Task | undefined = match.task;
  let runningAtMs = task.state === 'running' ? performance.now() : Infinity;
  while (task && task.state !== 'finished' && performance.now() - runningAtMs < LINGER_MS) {
    await setTimeout(POLL_MS);
    await inventory.refresh({ called: pathOf(match.task.id) });
    task = inventory.cache.get(match.task.id);
    runningAtMs = task?.state === 'running' ? performance.now() : runningAtMs;
    const next = task && reopen(context, sourceOf(surveyed, { ...match, task }), file);
    const isSame = next !== undefined && isSameFile(log.file.stat, next.file.stat);
    // The name now has a rotation's successor, or the truncated copy. The old file has whatever we have not shown.
    if (!isSame) {
      const end = log.file.statNow().lengthBytes;
      await show(log, { start: Math.min(log.end, end), end });
      log = { ...log, end };
    }
    if (next && (isSame || task?.state === 'running')) {
      await show(next, { start: isSame && next.end >= log.end ? log.end : next.start, end: next.end });
    }
    if (next) {
      log[Symbol.dispose]();
      log = next;
    }
  }
}

function reopen(context: Context, source: LogSource, file: string): OpenLog | undefined {
  try {
    return openLog(context, source, file);
  } catch (error) {
    if (error instanceof NoSuchLog) {
      return undefined;
    }
    throw error;
  }
}

/** A pipe gets the bytes as they are. A terminal gets text, so that a log cannot give it orders. */
function createPrinter(): (log: OpenLog, range: Range) => Promise<void> {
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  let endsLine = true;
  return async (log, range) => {
    for (const piece of piecesOf(log.file, range)) {
      const bytes = typeof piece === 'number' ? Buffer.from(`${endsLine ? '' : '\n'}${markerFor(piece)}`) : piece;
      endsLine = bytes.at(-1) === 0x0a;
      if (
        !process.stdout.write(process.stdout.isTTY ? printableText(decoder.decode(bytes, { stream: true })) : bytes)
      ) {
        await once(process.stdout, 'drain');
      }
    }
  };
}
