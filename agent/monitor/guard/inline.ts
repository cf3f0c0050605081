import { setTimeout } from 'node:timers/promises';
import type { Disk } from '../../model/task.js';
import { Guard } from './guard.js';
import type { GuardHost, GuardLink, Orders, TaskRef } from './orders.js';

/** The guard within a pass, for `sweep` and the library: it looks once, and waits for its kills to end. */
export class InlineGuard implements GuardLink {
  private orders: Orders | undefined;
  private guard: Guard | undefined;
  private acted = new Map<string, number>();

  constructor(private readonly host: GuardHost) {}

  configure(orders: Orders): void {
    this.guard?.close();
    this.guard = undefined;
    this.orders = orders;
  }

  async enforce(tasks: TaskRef[], disks: Disk[]): Promise<Map<string, number>> {
    this.acted = new Map();
    const guard = this.started();
    guard?.follow(
      tasks.filter((task) => task.running),
      disks,
    );
    guard?.lookAtAll();
    while (guard?.finishKills()) {
      await setTimeout(1);
    }
    return this.acted;
  }

  trimForSpace(task: TaskRef, device: number, cause: string): Promise<number> {
    return Promise.resolve(this.started()?.trimForSpace(task, device, cause) ?? 0);
  }

  close(): Promise<void> {
    this.guard?.close();
    return Promise.resolve();
  }

  private started(): Guard | undefined {
    const report: GuardHost['report'] = (event) => {
      if (event.path) {
        this.acted.set(event.path, (this.acted.get(event.path) ?? 0) + (event.freedBytes ?? 0));
      }
      this.host.report(event);
    };
    this.guard ??= this.orders && new Guard({ ...this.host, report }, this.orders);
    return this.guard;
  }
}
