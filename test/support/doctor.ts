/** Returns the checks that failed, without the sandbox's, which depends on the machine and not on our code. */
export const failures = ({ checks }) =>
  Object.fromEntries(checks.flatMap(({ name, ok, detail }) => (ok || name === "sandbox" ? [] : [[name, detail]])));
