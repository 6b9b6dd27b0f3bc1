import idemtoken.Idemtoken;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.security.Principal;
import java.util.Objects;
import javax.servlet.ServletException;
import javax.servlet.http.HttpServletRequest;
import javax.servlet.http.HttpServletRequestWrapper;
import javax.servlet.http.HttpServletResponse;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.web.context.support.GenericWebApplicationContext;
import org.springframework.web.servlet.DispatcherServlet;
import org.springframework.web.servlet.mvc.method.annotation.ExceptionHandlerExceptionResolver;
import org.springframework.web.servlet.mvc.method.annotation.RequestMappingHandlerAdapter;
import org.springframework.web.servlet.mvc.method.annotation.RequestMappingHandlerMapping;
import shop.CheckoutController;
import shop.Orders;

/** examples/spring on Jetty, wired as Spring Boot would. A request's Mishap header says what goes wrong in its work. */
public class SpringShop {
    static final ThreadLocal<String> MISHAP = new ThreadLocal<>();

    public static void main(String[] args) throws Exception {
        var database = new DriverManagerDataSource(args[2]);
        var orders = new Orders(new JdbcTemplate(database), new TransactionTemplate(new DataSourceTransactionManager(database))) {
            @Override
            public Order place(String customer, String reference, String sku) {
                if ("dies before".equals(MISHAP.get())) Runtime.getRuntime().halt(9);
                Order order = super.place(customer, reference, sku);
                if ("dies after".equals(MISHAP.get())) Runtime.getRuntime().halt(9);
                return order;
            }
        };
        var beans = new GenericWebApplicationContext();
        beans.getBeanFactory().registerSingleton("checkout", new CheckoutController(new Idemtoken(args[1], null), orders));
        for (Class<?> part : new Class<?>[] {RequestMappingHandlerMapping.class, RequestMappingHandlerAdapter.class, ExceptionHandlerExceptionResolver.class}) {
            beans.registerBeanDefinition(part.getName(), new RootBeanDefinition(part));
        }
        var signedIn = new DispatcherServlet(beans) {
            @Override
            protected void service(HttpServletRequest request, HttpServletResponse response) throws ServletException, IOException {
                MISHAP.set(request.getHeader("Mishap"));
                // As a filter or @Transactional around the controller would.
                TransactionSynchronizationManager.setActualTransactionActive("outer transaction".equals(MISHAP.get()));
                super.service(new HttpServletRequestWrapper(request) {
                    @Override
                    public Principal getUserPrincipal() { return () -> Objects.requireNonNullElse(getHeader("User"), "ann"); }
                }, response);
            }
        };
        var context = new ServletContextHandler();
        context.addServlet(new ServletHolder(signedIn), "/");
        var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
        server.setHandler(context);
        server.start();
    }
}
