import { loadConfig } from '../config/load.js';
import { stamp } from '../events/stamp.js';
import type { Config } from '../model/config.js';
import type { AgentEvent } from '../model/event.js';
import type { Pass } from '../monitor/pass.js';
import { TaskLogsMonitor } from '../monitor/task-logs-monitor.js';
import { StateWriter } from '../state/writer.js';
import { count } from '../text/format.js';
import { type CommonOptions, notice, Progress, printJson } from './output.js';
import { printForPeople, printForPrograms, Tally } from './sweep-report.js';

const SHOWN = 50;
const DELIVER_WITHIN_MS = 15_000;

export async function sweep(options: CommonOptions & { dryRun?: boolean; all?: boolean }): Promise<void> {
  const config = loadConfig(options.config);

  const progress = new Progress();
  const tally = new Tally(options.all || options.json ? Infinity : SHOWN);
  const monitor = new TaskLogsMonitor(config, {
    dryRun: options.dryRun,
    onEvent,
    onProgress: progress.update.bind(progress),
  });
  const outlets = options.dryRun
    ? undefined
    : new (await import('../events/outlets.js')).Outlets(config, new StateWriter(config.stateDir), ({ hook, reason }) =>
        notice(`hooks[${hook}]: ${reason}`),
      );
  function onEvent(event: AgentEvent): void {
    outlets?.send(event);
    tally.add(event, !options.json);
    if (options.json) {
      printJson(event);
    }
  }

  try {
    const pass = await monitor.runPass();
    outlets?.notePressure(pass.pressure.map((unmet) => ({ ...unmet, dryRun: pass.dryRun || undefined })));
    const history = await sweepHistory(config, pass, onEvent);
    progress.clear();
    const failingRoots = [...pass.around.roots.problems.values()];
    (options.json ? printForPrograms : printForPeople)(pass, tally, history);
    // These may have been reported by an earlier sweep, and so not be among this one's events.
    for (const { message } of failingRoots) {
      notice(message);
    }
    if (pass.failures > 0) {
      notice(`${count(pass.failures, 'action')} failed; see "tasklogs events --type agent.error"`);
    }
    if (pass.failures + failingRoots.length > 0 || tally.historyFailed) {
      process.exitCode = 1;
    }
  } finally {
    await outlets?.close(DELIVER_WITHIN_MS);
    await monitor.close();
  }
}

async function sweepHistory(
  { history }: Config,
  pass: Pass,
  onEvent: (event: AgentEvent) => void,
): Promise<Record<string, number> | undefined> {
  if (!history) {
    return undefined;
  }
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
