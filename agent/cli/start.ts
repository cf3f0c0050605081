/** The daemon: passes on a timer, the guard on its thread, history, signals, and the service manager. */
import { setFlagsFromString } from 'node:v8';
import { loadConfig } from '../config/load.js';
import { Alarm } from '../daemon/alarm.js';
import { DaemonLog } from '../daemon/daemon-log.js';
import { Outlets } from '../events/outlets.js';
import { stamp } from '../events/stamp.js';
import { systemClock } from '../linux/clock.js';
import { notify } from '../linux/notify.js';
import type { Config } from '../model/config.js';
import type { AgentEvent, Report } from '../model/event.js';
import { GuardThread } from '../monitor/guard/thread.js';
import { TaskLogsMonitor } from '../monitor/task-logs-monitor.js';
import { StateWriter } from '../state/writer.js';
import { messageOf } from '../text/errors.js';
import type { Site } from '../web/site.js';

const DELIVER_WITHIN_MS = 500;
/** A pass that has not given way to other work for this long is stuck. */
const STUCK_MS = 60_000;

export async function start(options: { config?: string; dryRun?: boolean }): Promise<void> {
  const daemon = new Daemon(loadConfig(options.config), options.dryRun === true);
  await daemon.run();
  // A hook's or a client's socket must not keep a stopped daemon alive.
  process.exit();
}

class Daemon {
  private readonly log = new DaemonLog();
  private readonly stopping = new AbortController();
  private readonly alarm = new Alarm(this.stopping.signal);
  private readonly monitor: TaskLogsMonitor;
  private readonly outlets: Outlets;
  private guard: GuardThread | undefined;
  private site: Site | undefined;
  private isReloadDue = false;
  private progressMs = performance.now();
  private readonly failures = new Map<string, string>();

  constructor(
    private config: Config,
    private readonly dryRun: boolean,
  ) {
    this.monitor = new TaskLogsMonitor(config, {
      dryRun,
      signal: this.stopping.signal,
      onEvent: (event) => this.publish(event),
      onProgress: () => this.failures.has('a pass') || (this.progressMs = performance.now()),
      startGuard: (host) => (this.guard = new GuardThread({ ...host, askForPass: () => this.alarm.ring() })),
    });
    this.outlets = new Outlets(config, new StateWriter(config.stateDir), (failure) => {
      this.log.say('warn', 'a hook failed', failure);
      this.site?.metrics.onHookFailure(failure.dropped);
    });
  }

  async run(): Promise<void> {
    for (const signal of ['SIGTERM', 'SIGINT']) {
      process.on(signal, () => this.stopping.abort());
    }
    process.on('SIGHUP', () => {
      this.isReloadDue = true;
      this.alarm.ring();
    });
    const guard = this.guard as GuardThread;
    guard.ended.catch(async (error: unknown) => {
      this.report({ type: 'agent.error', reason: `the guard failed, so the agent stops: ${messageOf(error)}` });
      await this.outlets.flush(DELIVER_WITHIN_MS);
      process.exit(1);
    });
    this.log.sayLimits(this.config, this.dryRun);
    await this.attempt('the web page', () => this.serve());
    await guard.ready;
    // Left alone, V8 grows its heaps to twice the inventory. This comes after the thread's start, which would undo it.
    for (const flag of ['--semi-space-growth-factor=1', '--heap-growing-percent=15']) {
      setFlagsFromString(flag);
    }
    this.log.say('info', 'ready', { pid: process.pid, listen: this.site?.address });
    notify('READY=1');
    this.keepWatch();

    await Promise.all([this.makePasses(), this.keepHistory()]);
    notify('STOPPING=1');
    await this.monitor.close();
    await this.outlets.close(DELIVER_WITHIN_MS);
    this.site?.close();
    this.log.say('info', 'stopped', { droppedLines: this.log.output.dropped + this.outlets.droppedLines });
    this.log.output.flush();
  }

  private async makePasses(): Promise<void> {
    do {
      if (this.isReloadDue) {
        this.reload();
      }
      const startMs = performance.now();
      await this.attempt('a pass', async () => {
        const pass = await this.monitor.runPass();
        this.progressMs = performance.now();
        this.outlets.notePressure(pass.pressure.map((unmet) => ({ ...unmet, dryRun: pass.dryRun || undefined })));
        this.site?.onPass(pass, this.progressMs - startMs);
      });
    } while (await this.alarm.wait(this.config.timing.interval));
  }

  /** Beside the passes, so that a large import holds up no eviction. */
  private async keepHistory(): Promise<void> {
    const { signal } = this.stopping;
    const alarm = new Alarm(signal);
    do {
      const { history } = this.config;
      if (!history) {
        continue;
      }
      await this.attempt('keeping history', async () => {
        const { maintainHistory } = await import('../history/maintain.js');
        const dryRun = this.dryRun || this.monitor.isPaused();
        const report = this.report.bind(this);
        const { added, closed, retired } = await maintainHistory(history, {
          nowMs: Date.now(),
          jumps: this.monitor.clockJumps(),
          dryRun,
          report,
          signal,
        });
        if (!dryRun && added + closed + retired > 0) {
          this.log.say('info', 'history', { added, closed, retired });
        }
      });
    } while (await alarm.wait(this.config.timing.interval));
  }

  private async serve(): Promise<void> {
    if (!this.config.http) {
      return;
    }
    const { Site } = await import('../web/site.js');
    const dropped = (): Record<string, number> => ({
      log: this.log.output.dropped,
      journal: this.outlets.droppedLines,
    });
    this.site = new Site(this.config.stateDir, { isLive: () => this.isLive(), dropped });
    await this.site.listen(this.config.http);
  }

  private reload(): void {
    this.isReloadDue = false;
    notify(`RELOADING=1\nMONOTONIC_USEC=${Math.floor(systemClock.monotonicMs() * 1000)}`);
    try {
      const loaded = loadConfig(this.config.file);
      const { stateDir, http } = this.config;
      if (JSON.stringify([loaded.stateDir, loaded.http]) !== JSON.stringify([stateDir, http])) {
        this.log.say('warn', 'a change to stateDir or http takes effect at the next start');
      }
      this.config = { ...loaded, stateDir, http };
      this.monitor.reconfigure(this.config);
      this.outlets.configure(this.config);
      this.log.sayLimits(this.config, this.dryRun);
      this.log.say('info', 'reloaded');
    } catch (error) {
      this.report({
        type: 'agent.error',
        path: this.config.file,
        reason: `the old settings stay, because the new are wrong: ${messageOf(error)}`,
      });
    }
    notify('READY=1');
  }

  private isLive(): boolean {
    const isPassing = performance.now() - this.progressMs < this.config.timing.interval + STUCK_MS;
    return isPassing && this.guard?.isTurning() === true;
  }

  /** systemd restarts an agent that stops feeding its watchdog. */
  private keepWatch(): void {
    const everyMs = Math.min(Number(process.env.WATCHDOG_USEC) / 4000 || Infinity, 5000);
    setInterval(() => {
      if (this.isLive()) {
        notify('WATCHDOG=1');
      }
      this.log.sayDropped();
    }, everyMs).unref();
  }

  /** A failure is reported when it begins, and the work is tried again. */
  private async attempt(what: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
      this.failures.delete(what);
    } catch (error) {
      const reason = `${what} failed: ${messageOf(error)}`;
      if (!this.stopping.signal.aborted && this.failures.get(what) !== reason) {
        this.report({ type: 'agent.error', reason });
      }
      this.failures.set(what, reason);
    }
  }

  private report(report: Report): void {
    this.publish(stamp(report, Date.now()));
  }

  private publish(event: AgentEvent): void {
    this.log.event(event);
    this.outlets.send(event);
    this.site?.onEvent(event);
  }
}
