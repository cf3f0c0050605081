import v8 from 'node:v8';
import { addHistory } from '../../history/add.js';
import { hasExpired } from '../../history/retire.js';
import type { Left } from '../../history/sources.js';
import { count, formatDuration } from '../../text/format.js';
import { type CommonOptions, notice, Progress, print, printJson } from '../output.js';
import { loadSettings } from './settings.js';
import { interruption, onWait } from './streams.js';

interface Options extends CommonOptions {
  dryRun?: boolean;
  copy?: boolean;
  byFinishDate?: boolean;
}

export async function add(paths: string[], options: Options): Promise<void> {
  // Sorting leaves garbage that V8 would let grow to four times what is in use, which is most of an import's memory.
  v8.setFlagsFromString('--heap-growing-percent=25');
  const settings = loadSettings(options);
  const { json, dryRun, copy, byFinishDate } = options;
  const nowMs = Date.now();
  const progress = new Progress();
  let skipped = 0;
  const leave = ({ kind, path, reason, files }: Left): void => {
    skipped += files;
    if (kind === 'failed' || kind === 'conflict') {
      process.exitCode = 1;
    }
    progress.clear();
    if (json) {
      printJson({ type: 'skipped', kind, path, reason, files });
    } else {
      print(`Skipped ${path}: ${reason}`, 'yellow');
    }
  };
  const onPlanned = (path: string, date: string): void => {
    progress.clear();
    if (json) {
      printJson({ type: 'planned', path, date });
    } else {
      print(`Would add ${path} to ${date}`);
    }
  };
  const onUnreadable = (path: string, reason: string): void => {
    progress.clear();
    notice(`${path} is unreadable (${reason}); search will know less about it`);
  };

  const { added, present, earliestDate } = await addHistory(settings, paths, {
    nowMs,
    dryRun,
    copy,
    byFinishDate,
    leave,
    onPlanned,
    onUnreadable,
    onProgress: progress.update.bind(progress),
    onWait,
    signal: interruption(),
  }).finally(() => progress.clear());

  if (json) {
    printJson({ type: 'summary', added, present, skipped, ...(dryRun && { dryRun }) });
  } else {
    const parts = [`${dryRun ? 'Would add' : 'Added'} ${count(added, 'job')}`];
    if (present > 0) {
      parts.push(`${count(present, 'job')} already archived`);
    }
    if (skipped > 0) {
      parts.push(`${count(skipped, 'file')} skipped`);
    }
    print(`${parts.join('; ')}.`);
  }
  if (earliestDate && hasExpired(earliestDate, settings.retainFor, nowMs)) {
    const retainFor = formatDuration(settings.retainFor);
    notice(
      `jobs filed as early as ${earliestDate} are past history.retainFor (${retainFor}): the next pass retires them`,
    );
  }
}
