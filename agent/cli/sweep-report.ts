/** What a sweep did and what it left alone, for people and for programs. */
import { hostname } from 'node:os';
import { join, pathOf } from '../layouts/places.js';
import type { AgentEvent } from '../model/event.js';
import type { Pass } from '../monitor/pass.js';
import { whyLeft } from '../reports/task-report.js';
import { count, formatBytes } from '../text/format.js';
import { EVENT_HEADINGS, eventCells } from './event-table.js';
import { print, printJson, printTable } from './output.js';

interface Skipped {
  task?: string;
  path: string;
  reason: string;
}

export class Tally {
  readonly counts = { retired: 0, truncated: 0, warned: 0, killed: 0, trimmed: 0, evicted: 0 };
  readonly shown: AgentEvent[] = [];
  readonly touched = new Set<string | undefined>();
  freedBytes = 0;
  hidden = 0;
  historyFailed = false;

  constructor(readonly most: number) {}

  add(event: AgentEvent, show: boolean): void {
    const verb = event.type.split('.')[1] as keyof Tally['counts'];
    if (verb in this.counts) {
      this.counts[verb]++;
    }
    if (verb === 'truncated' || event.type.startsWith('task.')) {
      this.touched.add(event.path);
    }
    this.historyFailed ||= event.type === 'agent.error' && event.setting === 'history';
    this.freedBytes += event.freedBytes ?? 0;
    if (show && (this.shown.length < this.most || !event.type.startsWith('logs.'))) {
      this.shown.push(event);
    } else {
      this.hidden++;
    }
  }
}

export function printForPrograms(pass: Pass, tally: Tally, history: Record<string, number> | undefined): void {
  const common = { time: new Date(pass.nowMs).toISOString(), node: hostname(), dryRun: pass.dryRun || undefined };
  for (const skipped of leftAlone(pass, tally)) {
    printJson({ type: 'task.skipped', ...common, ...skipped });
  }
  const failures = pass.failures + pass.around.roots.problems.size;
  printJson({
    type: 'sweep.summary',
    ...common,
    ...tally.counts,
    sealed: pass.sealed,
    freedBytes: tally.freedBytes,
    history,
    failures,
  });
}

function* leftAlone({ tasks, nowMs, around }: Pass, { touched, most }: Tally): Generator<Skipped> {
  for (const folder of around.inventory.folders()) {
    const reason = `it is not a task or a parent of tasks in the ${folder.layout.root.layout} layout`;
    for (const { name } of folder.strangers) {
      yield { path: join(pathOf(folder), name), reason };
    }
  }
  const left = tasks.filter((task) => task.state !== 'gone' && (touched.size === 0 || !touched.has(task.path)));
  // Of many, the sealed ones are the least likely to puzzle.
  const first =
    left.length > most ? [...left.filter((task) => !task.sealed), ...left.filter((task) => task.sealed)] : left;
  for (const task of first.slice(0, most)) {
    yield { task: task.who.id, path: task.path, reason: whyLeft(task, around.config, nowMs) };
  }
  if (left.length > most) {
    yield { path: '…', reason: `${count(left.length - most, 'more task')}; --all lists them` };
  }
}

export function printForPeople(pass: Pass, tally: Tally, history: Record<string, number> | undefined): void {
  if (tally.shown.length > 0) {
    printTable(EVENT_HEADINGS, tally.shown.map(eventCells));
    print(tally.hidden > 0 ? `… and ${tally.hidden} more; --all lists them` : '', 'dim');
  }
  const skipped = [...leftAlone(pass, tally)];
  if (skipped.length > 0) {
    printTable(
      ['LEFT ALONE', 'WHY'],
      skipped.map(({ task, path, reason }) => [task ?? path, reason]),
    );
    print();
  }
  for (const { reason } of pass.pressure) {
    print(`Under pressure: ${reason}.`, 'red');
  }
  const listed = (counts: Record<string, number>): string =>
    Object.entries(counts)
      .flatMap(([verb, number]) => (number > 0 ? `${verb} ${number.toLocaleString('en-US')}` : []))
      .join(', ') || 'nothing to do';
  if (pass.dryRun) {
    print(`${pass.around.isPaused() ? 'Paused' : 'Dry run'}, so nothing was changed. A real pass would come to this:`);
  }
  const freed = tally.freedBytes > 0 ? `; ${formatBytes(tally.freedBytes)} freed` : '';
  if (pass.around.config.roots.length > 0) {
    print(`${count(pass.tasks.length, 'task')}: ${listed({ ...tally.counts, sealed: pass.sealed })}${freed}.`);
  }
  if (history) {
    print(`History: ${listed(history)}.`);
  }
}
