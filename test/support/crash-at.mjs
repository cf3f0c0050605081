// Preloaded into the built agent: it dies by SIGKILL just before its CRASH_AT'th system call that changes something.
import { sys } from '../../dist/linux/sys.js';

let calls = 0;
for (const [name, original] of Object.entries(sys)) {
  sys[name] = (...args) => {
    if (++calls === Number(process.env.CRASH_AT)) {
      process.kill(process.pid, 'SIGKILL');
    }
    return original(...args);
  };
}
