import { loadConfig } from '../config/load.js';
import { stamp } from '../events/stamp.js';
import { join, pathOf } from '../layouts/places.js';
import type { Config } from '../model/config.js';
import type { AgentEvent } from '../model/event.js';
import type { Pass } from '../monitor/pass.js';
import { TaskLogsMonitor } from '../monitor/task-logs-monitor.js';
import { count, formatBytes, printable } from '../policy/wording.js';
import { whyLeft } from '../reports/task-report.js';
import { EVENT_HEADINGS, eventCells } from './event-table.js';
import { type CommonOptions, Progress, print, printJson, printTable } from './output.js';

const SHOWN = 50;
const DELIVER_WITHIN_MS = 15_000;

interface Skipped {
  task?: string;
  path: string;
  reason: string;
}

export async function sweep(options: CommonOptions & { dryRun?: boolean; all?: boolean }): Promise<void> {
  const config = loadConfig(options.config);
  const most = options.all || options.json ? Infinity : SHOWN;
  const progress = new Progress();
  const tally = new Tally(most);
  const monitor = new TaskLogsMonitor(config, {
    dryRun: options.dryRun,
    onEvent,
    onProgress: progress.update.bind(progress),
  });
  const outlets = options.dryRun
    ? undefined
    : new (await import('../events/outlets.js')).Outlets(config, ({ hook, reason }) =>
        process.stderr.write(`tasklogs: hooks[${hook}]: ${printable(reason)}\n`),
      );
  function onEvent(event: AgentEvent): void {
    outlets?.send(event);
    tally.add(event, !options.json);
    if (options.json) printJson(event);
  }

  try {
    const pass = await monitor.runPass();
    const history = await sweepHistory(config, pass, onEvent);
    progress.clear();
    const { failingRoots = [] } = pass.around.memory.last ?? {};
    const summary = { ...tally.counts, sealed: pass.sealed, freedBytes: tally.freedBytes, history };
    if (options.json) {
      for (const skipped of leftAlone(pass, tally, most)) printJson({ type: 'task.skipped', ...skipped });
      printJson({
        type: 'sweep.summary',
        dryRun: pass.dryRun || undefined,
        ...summary,
        failures: pass.failures + failingRoots.length,
      });
    } else printForPeople(pass, tally, most, history);
    // These may have been reported by an earlier sweep, and so not be among this one's events.
    for (const { reason } of failingRoots) process.stderr.write(`tasklogs: ${printable(reason)}\n`);
    if (pass.failures > 0)
      process.stderr.write(
        `tasklogs: ${count(pass.failures, 'action')} failed; see "tasklogs events --type agent.error"\n`,
      );
    if (pass.failures + failingRoots.length > 0 || tally.historyFailed) process.exitCode = 1;
  } finally {
    await outlets?.close(DELIVER_WITHIN_MS);
    await monitor.close();
  }
}

class Tally {
  readonly counts = { retired: 0, truncated: 0, warned: 0, killed: 0, trimmed: 0, evicted: 0 };
  readonly shown: AgentEvent[] = [];
  readonly touched = new Set<string | undefined>();
  freedBytes = 0;
  hidden = 0;
  historyFailed = false;

  constructor(private readonly most: number) {}

  add(event: AgentEvent, show: boolean): void {
    const verb = event.type.split('.')[1] as keyof Tally['counts'];
    if (verb in this.counts) this.counts[verb]++;
    if (verb === 'truncated' || event.type.startsWith('task.')) this.touched.add(event.path);
    this.historyFailed ||= event.type === 'agent.error' && event.setting === 'history';
    this.freedBytes += event.freedBytes ?? 0;
    if (show && (this.shown.length < this.most || !event.type.startsWith('logs.'))) this.shown.push(event);
    else this.hidden++;
  }
}

async function sweepHistory(
  { history }: Config,
  pass: Pass,
  onEvent: (event: AgentEvent) => void,
): Promise<Record<string, number> | undefined> {
  if (!history) return undefined;
  const { maintainHistory } = await import('../history/maintain.js');
  return {
    ...(await maintainHistory(history, {
      nowMs: Date.now(),
      jumps: pass.around.memory.jumpsByNow(),
      dryRun: pass.dryRun,
      report: (report) => onEvent(stamp(report, Date.now())),
    })),
  };
}

function* leftAlone({ tasks, nowMs, around }: Pass, { touched }: Tally, most: number): Generator<Skipped> {
  for (const folder of around.inventory.folders()) {
    const reason = `it is not a task or a parent of tasks in the ${folder.layout.root.layout} layout`;
    for (const { name } of folder.strangers) yield { path: join(pathOf(folder), name), reason };
  }
  const left = tasks.filter((task) => task.state !== 'gone' && (touched.size === 0 || !touched.has(task.path)));
  // Of many, the sealed ones are the least likely to puzzle.
  const first =
    left.length > most ? [...left.filter((task) => !task.sealed), ...left.filter((task) => task.sealed)] : left;
  for (const task of first.slice(0, most))
    yield { task: task.who.id, path: task.path, reason: whyLeft(task, around.config, nowMs) };
  if (left.length > most) yield { path: '…', reason: `${count(left.length - most, 'more task')}; --all lists them` };
}

function printForPeople(pass: Pass, tally: Tally, most: number, history: Record<string, number> | undefined): void {
  if (tally.shown.length > 0) {
    printTable(EVENT_HEADINGS, tally.shown.map(eventCells));
    print(tally.hidden > 0 ? `… and ${tally.hidden} more; --all lists them` : '', 'dim');
  }
  const skipped = [...leftAlone(pass, tally, most)];
  if (skipped.length > 0) {
    printTable(
      ['LEFT ALONE', 'WHY'],
      skipped.map(({ task, path, reason }) => [task ?? path, reason]),
    );
    print();
  }
  for (const { reason } of pass.pressure) print(`Under pressure: ${reason}.`, 'red');
  const listed = (counts: Record<string, number>): string =>
    Object.entries(counts)
      .flatMap(([verb, number]) => (number > 0 ? `${verb} ${number.toLocaleString('en-US')}` : []))
      .join(', ') || 'nothing to do';
  const mode = pass.dryRun
    ? pass.around.isPaused()
      ? 'Paused, so nothing was changed. A real pass would come to: '
      : 'Dry run, so nothing was changed. A real pass would come to: '
    : '';
  const freed = tally.freedBytes > 0 ? `; ${formatBytes(tally.freedBytes)} freed` : '';
  if (pass.around.config.roots.length > 0)
    print(`${mode}${count(pass.tasks.length, 'task')}: ${listed({ ...tally.counts, sealed: pass.sealed })}${freed}.`);
  if (history) print(`${mode}History: ${listed(history)}.`);
}
