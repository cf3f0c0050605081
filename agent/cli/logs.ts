import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';
import { loadConfig } from '../config/load.js';
import { UsageError } from '../config/usage-error.js';
import { pathOf } from '../layouts/places.js';
import { Pace } from '../linux/pace.js';
import { isSameFile } from '../linux/stat.js';
import type { Range } from '../model/file.js';
import { markerFor } from '../policy/kept-ranges.js';
import { logNames, NoSuchLog, type OpenLog, openLog, piecesOf, startOfLastLines, usualLog } from '../reports/logs.js';
import { findTask, type Match, mayBeCalled, type Survey, surveyOf } from '../reports/survey.js';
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
  const file = named ?? usualLog(logNames(match)) ?? 'stdout';
  const log = openLog(match, file);
  const show = createPrinter();
  await show(log, { start: lines === undefined ? log.start : startOfLastLines(log, Number(lines)), end: log.end });
  if (options.follow) {
    await follow(surveyed, match, file, log, show);
  }
}

async function follow(
  { config, roots, inventory }: Survey,
  first: Match,
  file: string,
  opened: OpenLog,
  show: ReturnType<typeof createPrinter>,
): Promise<void> {
  let log = opened;
  let match: Match | undefined = first;
  let runningAtMs = first.task.state === 'running' ? performance.now() : Infinity;
  while (match && match.task.state !== 'finished' && performance.now() - runningAtMs < LINGER_MS) {
    await setTimeout(POLL_MS);
    await inventory.refresh(new Pace(), mayBeCalled(pathOf(first.place)));
    match = findTask(surveyOf(config, roots, inventory), pathOf(first.place));
    if (match?.task.state === 'running') {
      runningAtMs = performance.now();
    }
    const next = match && reopen(match, file);
    if (!next) {
      continue;
    }
    const isSame = isSameFile(log.file.stat, next.file.stat);
    // The name now has a rotation's successor, or the truncated copy. The old file has whatever we have not shown.
    if (!isSame) {
      await show(log, { start: log.end, end: log.file.length() });
    }
    if (isSame || match?.task.state === 'running') {
      await show(next, { start: isSame && next.end >= log.end ? log.end : next.start, end: next.end });
    }
    log.close();
    log = next;
  }
}

function reopen(match: Match, file: string): OpenLog | undefined {
  try {
    return openLog(match, file);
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
