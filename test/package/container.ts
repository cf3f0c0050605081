/** A Debian node with a live systemd, no Node and no network. */
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { onTestFailed, onTestFinished, vi } from 'vitest';

const PATIENCE_MS = 90_000;
const CLEAN_ENV = { PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin', HOME: '/root' };

export function eventually<T>(condition: () => T, timeout = PATIENCE_MS) {
  return vi.waitUntil(condition, { timeout, interval: 100 });
}

/** Downloads a minimal system. A mirror can drop a connection, so it gets a second try. */
export function createImage(directory: string): void {
  // In a mount namespace of its own, an interrupted debootstrap leaves no mounts behind.
  const args = [
    '--mount',
    'debootstrap',
    '--variant=minbase',
    '--include=systemd,dbus,rpm,cpio',
    'bookworm',
    directory,
  ];
  if (spawnSync('unshare', args).status !== 0) {
    fs.rmSync(directory, { recursive: true, force: true });
    execFileSync('unshare', args, { encoding: 'utf8' });
  }
}

export class Container {
  readonly cleanups: (() => unknown)[] = [];
  readonly root: string;
  private readonly dir: string;
  private readonly cgroups: string[];
  private nspawn: ReturnType<typeof spawn>;
  private init = 0;
  private report = '';

  constructor(parent: string) {
    this.dir = fs.mkdtempSync(`${parent}/tasklogs-container-`);
    this.root = `${this.dir}/root`;
    this.cgroups = ownCgroups(path.basename(this.dir));
  }

  /** `mounts` gives, for a path inside, the directory of this machine that appears there. */
  async boot(image: string, mounts: Record<string, string>): Promise<void> {
    onTestFinished(() => this.dispose());
    onTestFailed(() => console.log(this.report));
    execFileSync('cp', ['-a', image, this.root]);
    const joinCgroups = this.cgroups.map((cgroup) => `mkdir '${cgroup}' && echo $$ >'${cgroup}/cgroup.procs' && `);
    const args = [
      ...['--register=no', '--keep-unit', '--private-network', '--link-journal=no', '--console=pipe', '--boot'],
      ...Object.entries(mounts).map(([inside, outside]) => `--bind=${outside}:${inside}`),
      `--directory=${this.root}`,
      `--machine=${path.basename(this.dir)}`,
    ];
    const log = fs.openSync(`${this.dir}/console`, 'w');
    this.nspawn = spawn('sh', ['-c', `${joinCgroups.join('')}exec systemd-nspawn "$@"`, '-', ...args], {
      env: { ...CLEAN_ENV, SYSTEMD_NSPAWN_LOCK: '0' },
      stdio: ['ignore', log, log],
    });
    fs.closeSync(log);
    this.init = await eventually(() => this.findInit());
    await eventually(() => /^(running|degraded)/.test(this.try('systemctl is-system-running').stdout));
  }

  /** Runs a script as root. */
  try(script: string) {
    const args = [`--target=${this.init}`, '--mount', '--pid', '--net', '--uts', '--ipc', 'bash', '-ec', script];
    return spawnSync('nsenter', args, { encoding: 'utf8', env: CLEAN_ENV, timeout: 2 * PATIENCE_MS });
  }

  /** The same, for one that must succeed. Returns its stdout. */
  run(script: string): string {
    const { status, stdout, stderr } = this.try(script);
    if (status !== 0) {
      throw new Error(`${script}\nexited with ${status}:\n${stdout}${stderr}`);
    }
    return stdout.trim();
  }

  write(file: string, content: string, mode = 0o644): void {
    fs.mkdirSync(path.dirname(`${this.root}${file}`), { recursive: true });
    fs.writeFileSync(`${this.root}${file}`, content, { mode });
  }

  /** Empty if it is missing. */
  read(file: string): string {
    return this.has(file) ? fs.readFileSync(`${this.root}${file}`, 'utf8') : '';
  }

  has(file: string): boolean {
    return fs.lstatSync(`${this.root}${file}`, { throwIfNoEntry: false }) !== undefined;
  }

  /** A property of the agent's service. */
  service(property: string): string {
    return this.run(`systemctl show tasklogs --value --property ${property}`);
  }

  private findInit(): number | undefined {
    if (this.nspawn.exitCode !== null) {
      throw new Error(`systemd-nspawn failed: ${fs.readFileSync(`${this.dir}/console`, 'utf8')}`);
    }
    const { stdout } = spawnSync('pgrep', ['--parent', String(this.nspawn.pid), '--exact', 'systemd'], {
      encoding: 'utf8',
    });
    return Number(stdout) || undefined;
  }

  private async dispose(): Promise<void> {
    for (const cleanup of this.cleanups.reverse()) {
      cleanup();
    }
    const hasEnded = () => !this.nspawn || this.nspawn.exitCode !== null || this.nspawn.signalCode !== null;
    if (this.init && !hasEnded()) {
      this.report = this.try('journalctl --unit tasklogs --lines 80 --no-pager').stdout;
      // The kernel ends every process of a namespace with its first.
      process.kill(this.init, 'SIGKILL');
    } else {
      this.nspawn?.kill('SIGKILL');
    }
    await eventually(hasEnded);
    for (const cgroup of this.cgroups) {
      spawnSync('find', [cgroup, '-depth', '-type', 'd', '-delete']);
    }
    execFileSync('rm', ['-rf', '--one-file-system', this.dir]);
  }
}

/** New cgroups under ours in the hierarchies that systemd uses, so that containers share none. */
function ownCgroups(name: string): string[] {
  const memberships = fs.readFileSync('/proc/self/cgroup', 'utf8');
  const named = /^\d+:name=systemd:(.*)/m.exec(memberships)?.[1];
  const unified = /^0::(.*)/m.exec(memberships)?.[1];
  const parents = [`/sys/fs/cgroup/systemd${named}`, `/sys/fs/cgroup/unified${unified}`, `/sys/fs/cgroup${unified}`];
  return parents.filter((parent) => fs.existsSync(`${parent}/cgroup.procs`)).map((parent) => path.join(parent, name));
}
